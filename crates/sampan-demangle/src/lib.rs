//! Demangles function names, and matches a name that a person typed.
//!
//! This crate is a part of `sampan` and has no stable interface of its own. Depend on `sampan`.

pub mod cpp;
pub mod function_names;
