//! Demangles function names, and matches a name that a person typed.
//!
//! This crate is a part of `sampan` and has no stable interface of its own. Depend on `sampan`.

pub mod cpp;
pub mod d;
mod fortran;
pub mod function_names;
mod ocaml;
mod pattern;
mod symbol;

pub use pattern::{NameMatch, NamePattern, is_specialized_copy, matches_wildcards};
pub use symbol::{demangle, demangle_with_parameters, is_mangled, may_be_file_local, readable};
