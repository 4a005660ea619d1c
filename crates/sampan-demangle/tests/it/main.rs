//! The integration tests of `sampan-demangle`.

mod cpp;

sampan_testkit::main!();
