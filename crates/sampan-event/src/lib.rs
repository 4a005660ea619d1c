//! The boundary between sampan and the kernel: event names, descriptors, rings and /proc.
//!
//! This crate is a part of `sampan` and has no stable interface of its own. Depend on `sampan`.
