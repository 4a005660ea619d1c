//! The integration tests of `sampan-demangle`.

mod cpp;
mod d;

sampan_testkit::main!();
