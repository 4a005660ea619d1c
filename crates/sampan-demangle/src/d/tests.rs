//! The rules that gdc's library does not use, and the bounds.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn parameters_come_on_request() {
    for (mangled, name, parameters) in [
        ("_Dmain", "D main", ""),
        ("_D3app4Grid5relaxMxFNaNblZv", "app.Grid.relax", "(long) const"),
        ("_D3app5outerFiZ5innerMFZv", "app.outer(int).inner", "()"),
        ("_D3app__T3maxTiZQhFiiZi", "app.max!(int).max", "(int, int)"),
        ("_D3app4Grid6__ctorMFZv", "app.Grid.this", "()"),
        ("_D3app4sinkm", "app.sink", ""),
        ("_DTi16_D3app1C1fMFZv", "thunk to app.C.f", "()"),
        ("_DThn16_3app1C1fMFZv", "thunk to app.C.f", "()"),
    ] {
        assert_eq!(demangle(mangled, false).as_deref(), Some(name));
        assert_eq!(demangle(mangled, true), Some(format!("{name}{parameters}")));
    }
}

#[test]
fn values_are_spelled_out() {
    for (mangled, value) in [
        ("lN3", "-3L"),
        ("ai10", r"'\x0a'"),
        ("de18PN1", "0x1.8p-1"),
        ("rcINFcNAN", "Inf+NaNi"),
        ("Ayuw2_610a", r#""a\n"w"#),
        ("HiiA1i1i2", "[1:2]"),
        ("S1a1PS2i1n", "a.P(1, null)"),
    ] {
        let name = demangle(&format!("_D1a__T1fV{mangled}Z1fFZv"), false);
        assert_eq!(name, Some(format!("a.f!({value}).f")));
    }
}

#[test]
fn other_symbols_are_not_taken_for_d() {
    for symbol in ["_DYNAMIC", "_D", "_D3app", "_D9app", "_D0Z", "_D3appFZv_", "_DQa", "_D1aPQb"] {
        assert_eq!(demangle(symbol, true), None, "{symbol}");
    }
}

#[test]
fn a_short_name_takes_neither_much_text_nor_much_stack() {
    // Each parameter is a table from the one before it to the same.
    let doubled = |times| format!("_D1fFHiiHQeQg{}Zv", "HQgQi".repeat(times));
    assert_eq!(demangle(&doubled(0), true).unwrap(), "f(int[int], int[int][int[int]])");
    assert!(demangle(&doubled(4), true).is_some());
    let nested = ["P", "S__T1aT", "DF", "S1aF"].map(|rule| format!("_D1f{}", rule.repeat(5000)));
    // Anonymous scopes print nothing, and each parameter refers to all of them.
    let silent = format!("_D1fFS1a{}QBAAdQf{}Zv", "0".repeat(26 * 26 * 26), "Qc".repeat(5000));
    for symbol in nested.into_iter().chain([doubled(60), silent, "_D1fB99999999999i".to_owned()]) {
        let thread = std::thread::Builder::new().stack_size(256 << 10);
        assert_eq!(thread.spawn(move || demangle(&symbol, true)).unwrap().join().unwrap(), None);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_is_read_or_refused(rest in "([0-3]|1a|__T|Q[a-h]|[ABDFGHMNPSTVZaceiv_é]){0,40}") {
        let name = demangle(&format!("_D{rest}"), true);
        prop_assert!(name.is_none_or(|name| !name.is_empty()));
    }
}
