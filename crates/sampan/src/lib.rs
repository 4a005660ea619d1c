//! Count, sample and profile with Linux's performance events.
