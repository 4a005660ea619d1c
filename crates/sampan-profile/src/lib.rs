//! Profiles for sampan: interned stacks, call trees and output formats.
//!
//! This crate is a part of `sampan` and has no stable interface of its own. Depend on `sampan`.
