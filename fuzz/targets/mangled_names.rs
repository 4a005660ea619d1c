#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| sampan_fuzz::try_on(
    sampan_fuzz::bodies::mangled_names,
    input
));
