//! The tests of the C interface. They use it as programs do: installed, and from C and C++.

mod cases;
mod examples;
mod header;
mod installation;
mod kit;
mod manual;

sampan_testkit::main!();
