//! A name for each rule, and those that c++filt cannot read or reads wrongly.

use super::{CPP_DEPTH, LONGEST_MANGLED, demangle};

#[track_caller]
fn reads(cases: &[(&str, &str)]) {
    for &(mangled, name) in cases {
        assert_eq!(demangle(mangled, true).as_deref(), Some(name), "{mangled}");
    }
}

#[test]
fn parameters_and_their_qualifiers_come_on_request() {
    for (mangled, name, parameters) in [
        ("_ZNKR1A1fEi.cold", "A::f", "(int) const &"),
        ("_Z3maxIiET_S0_S0_", "max<int>", "(int, int)"),
        ("_Z1fIiEPFivEv", "f<int>", "()"),
        ("_ZZ1fIiEvT_ENKUlvE_clEv", "f<int>(int)::{lambda()#1}::operator()", "() const"),
        ("_ZThn8_N1A1fEv", "non-virtual thunk to A::f()", ""),
        ("_ZN1A1xE", "A::x", ""),
        ("_ZN1A1xE.0", "A::x", ""),
        ("_ZN8._anon_01fEv.part.0", "._anon_0::f", "()"),
    ] {
        assert_eq!(demangle(mangled, false).unwrap(), name);
        reads(&[(mangled, &format!("{name}{parameters}"))]);
    }
}

#[test]
fn names_read_as_in_cxxfilt() {
    reads(&[
        ("_ZNSs4sizeEv", "std::string::size()"),
        ("_ZNSoD1Ev", "std::basic_ostream<char, std::char_traits<char> >::~basic_ostream()"),
        ("_ZN1AB1tC2IiEET_", "A[abi:t]::A<int>(int)"),
        ("_ZN1AcvT_IiEEv", "A::operator int<int>()"),
        ("_ZN1AltIiEEbT_", "A::operator< <int>(int)"),
        ("_Zli2_ay", "operator\"\" _a(unsigned long long)"),
        ("_ZDC1a1bE", "[a, b]"),
        ("_Z5caf\u{e9}v", "caf\u{e9}()"),
        ("_ZZ1fvEd0_NUt_1gEv", "f()::{default arg#2}::{unnamed type#1}::g()"),
        ("_ZZ1fvEs__12_", "f()::string literal"),
        ("_ZN1aMUlTyT_T0_E0_1gEv", "a::{lambda<typename $T0>($T0, auto:2)#2}::g()"),
        ("_ZTC1A8_1B", "construction vtable for B-in-A"),
        ("_ZGRZ1fvE1a_0_", "reference temporary #0 for f()::a"),
    ]);
}

#[test]
fn a_name_says_which_module_it_is_attached_to() {
    reads(&[
        ("_ZN2nsW3geo4Mesh6smoothEi", "ns::Mesh@geo::smooth(int)"),
        ("_ZN2nsW3geo4MeshC2Ev", "ns::Mesh@geo::Mesh()"),
        ("_ZW1aW1b1fS0_1TS_1U", "f@a.b(T@a.b, U@a)"),
        ("_ZN2nsW3geo1fENS_S0_1TES1_", "ns::f@geo(ns::T@geo, ns::T@geo)"),
        ("_ZW3geo1fB1tIiEvT_", "f@geo[abi:t]<int>(int)"),
        ("_ZGIW3geoWP4mesh", "initializer for module geo:mesh"),
    ]);
    assert_eq!(demangle("_ZN1aS_1fEv", true), None);
}

#[test]
fn types_are_written_around_their_pointers() {
    reads(&[
        ("_Z1fPFPFPisElE", "f(int* (*(*)(long))(short))"),
        ("_Z1fRA3_A4_Ki", "f(int const (&) [3][4])"),
        ("_Z1fM1AKFivREPDoFivE", "f(int (A::*)() const &, int (*)() noexcept)"),
        ("_Z1fDv4_fCdDF16_", "f(float __vector(4), double _Complex, _Float16)"),
        ("_Z1fIRiKcEvOT_PKT0_", "f<int&, char const>(int&, char const*)"),
    ]);
}

#[test]
fn packs_and_expressions_are_spelled_out() {
    reads(&[
        ("_Z1fIJicEEvDpPT_", "f<int, char>(int*, char*)"),
        ("_Z1fI1AIiEJEEviDpT0_", "f<A<int>>(int)"),
        ("_Z1fIJicEEv1AIXsZT_EE", "f<int, char>(A<2>)"),
        ("_Z1fILin3ELb1ELc65ELm2EEvv", "f<-3, true, (char)65, 2ul>()"),
        ("_Z1fIJiEEvDTfLplLi1Efp_E", "f<int>(decltype (((1)+...+{parm#1})))"),
        ("_Z1fIiEvDTtlT_di1aLi1EEE", "f<int>(decltype (int{.a=(1)}))"),
    ]);
}

#[test]
fn a_scope_in_an_expression_is_read_as_either_compiler_writes_it() {
    let name = "f<int>(B<A<int>::x>, int)";
    reads(&[("_Z1fIiEv1BIXsr1AIT_EE1xEES1_", name), ("_Z1fIiEv1BIXsr1AIT_E1xEES2_", name)]);
}

#[test]
fn constraints_and_declarations_are_left_out() {
    reads(&[
        ("_Z1fITk5SmalliQgtstT_Li1EEvS0_", "f<int>(int)"),
        ("_Z1fITnbLb1EEvv", "f<true>()"),
        ("_Z1fIiEvT_QrqXfp_R1CTTL0__E", "f<int>(int)"),
    ]);
}

#[test]
fn a_substituted_parameter_is_that_of_the_template_that_uses_it() {
    // c++filt reads the last parameter as `int&`.
    reads(&[("_Z1gIZ1fIiEvRT_E1AEvS2_", "g<f<int>(int&)::A>(f<int>(int&)::A&)")]);
}

#[test]
fn a_malformed_name_is_refused() {
    let cut = ["_Z", "_Z3ab", "_ZN1a", "_Z1fI", "_Z1\u{e9}", "_Z99999999999999999999999a"];
    let dangling = ["_Z1fS_", "_Z1fT_", "_Z1fIT_EvT_", "_ZcvT_IS_Ev", "_ZC1v", "_Z1fSZZZZZZZZZ_"];
    for name in cut.into_iter().chain(dangling).chain(["f", "_Zebra", "_Z1fvE"]) {
        assert_eq!(demangle(name, true), None, "{name}");
    }
}

#[test]
fn work_that_prints_nothing_is_bounded_too() {
    // Each level expands an empty pack, with a pattern that has the level before it four times.
    let before = |level: u32| format!("S{}_", char::from_digit(3 * level, 36).unwrap());
    let level = |level| format!("DpFvT_{}E", before(level).to_uppercase().repeat(4));
    let name = |levels| format!("_Z1fIJEEv1a{}", (0..levels).map(level).collect::<String>());
    reads(&[(&name(3), "f<>(a)")]);
    assert_eq!(demangle(&name(12), true), None);
}

#[test]
fn the_longest_name_is_read_and_a_longer_one_is_not() {
    let name = |len| format!("_Z1f{}", "i".repeat(len - 4));
    assert!(demangle(&name(LONGEST_MANGLED), false).is_some());
    assert_eq!(demangle(&name(LONGEST_MANGLED + 1), false), None);
}

#[test]
fn no_nesting_overflows_a_small_stack() {
    let work = || {
        for (start, open, close, end) in [
            ("_Z1f", "P", "", ""),
            ("_Z1f", "N1aI", "EE", ""),
            ("_Z1f", "PF", "vE", ""),
            ("_Z1f", "Z1f", "E1a", ""),
            ("_Z1f", "N1aUl", "E_E", ""),
            ("_Z1f", "NCI1", "E", ""),
            ("_Z1f", "DTL_Z1f", "EE", ""),
            ("_Z1fDT", "flpl", "", "E"),
            ("_Z1fDT", "cl1a", "E", "E"),
        ] {
            let name = |depth| {
                let core = if end.is_empty() { "1b" } else { "fp_" };
                format!("{start}{}{core}{}{end}", open.repeat(depth), close.repeat(depth))
            };
            let read = |depth| demangle(&name(depth), true).is_some();
            let deepest = (0..=CPP_DEPTH as usize).filter(|&depth| read(depth)).max();
            assert!(deepest < Some(CPP_DEPTH as usize), "{open}");
        }
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(work).unwrap().join().unwrap();
}
