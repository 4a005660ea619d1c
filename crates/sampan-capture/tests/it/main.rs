//! The integration tests of `sampan-capture`, with a module for each topic.

mod assembler;
mod bpf;
mod bpf_events;
mod bpf_stack;
mod interpreter;
mod random_recipes;
mod sampler;
mod stack;

sampan_testkit::main!();
