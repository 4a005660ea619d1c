#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| sampan_fuzz::try_on(metrics, input));

fn metrics(input: &[u8]) {
    let value = sampan::Metric::of_made_up_counts(&String::from_utf8_lossy(input));
    assert!(value.ok().flatten().is_none_or(f64::is_finite));
}
