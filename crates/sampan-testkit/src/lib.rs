//! What sampan's tests share: a harness that can skip, and access to real tools.
