//! Event names, mangled names, and the lists of symbols that come as text.

use std::sync::LazyLock;

use sampan_data::limits::LONGEST_NAME;
use sampan_demangle::demangle;
use sampan_event::names::{Catalog, set_filter};
use sampan_stack::symbols::{Kallsyms, Module, PerfMap, PerfMapParser};

/// One mangled name, read with its parameters and without.
pub fn mangled_names(input: &[u8]) {
    let mangled = String::from_utf8_lossy(input);
    for with_parameters in [false, true] {
        for language in [sampan_demangle::cpp::demangle, sampan_demangle::d::demangle] {
            let name = language(&mangled, with_parameters);
            assert!(name.is_none_or(|name| name.len() <= LONGEST_NAME));
        }
    }
    demangle(input);
}

/// A list of events and, on a second line, a filter. `scripts/fuzz` makes up the machines.
pub fn event_names(input: &[u8]) {
    static MACHINES: LazyLock<[Catalog; 2]> = LazyLock::new(|| {
        ["server", "hybrid"]
            .map(|sysfs| Catalog::system().with_sysfs(sysfs).with_tracefs("tracing"))
    });
    let text = String::from_utf8_lossy(input);
    let (names, filter) = text.split_once('\n').unwrap_or((&text, ""));
    for machine in &*MACHINES {
        let Ok(mut groups) = machine.parse(names) else { continue };
        assert!(!groups.is_empty() && groups.iter().all(|group| !group.events.is_empty()));
        drop(set_filter(&mut groups, filter));
        groups.iter_mut().for_each(|group| group.events[0].restrict_to_user());
    }
}

/// A perf map gives the same names however it is cut up. The text is also read as kallsyms and as a jitdump.
pub fn perf_map(input: &[u8]) {
    super::jitdumps::read(input);
    let [whole, cut] = [usize::MAX, input.len() % 7 + 1].map(|size| {
        let (mut map, mut parser) = (PerfMap::default(), PerfMapParser::default());
        let mut define = |range, name| map.define(range, name);
        input.chunks(size).for_each(|piece| parser.feed(piece, &mut define));
        parser.end_line(define);
        map
    });
    assert!(whole.within(0..u64::MAX).eq(cut.within(0..u64::MAX)));
    let kernel = Kallsyms::parse(input.into(), Module::parse_list(&String::from_utf8_lossy(input)));
    let mut end = 0;
    for (range, name) in whole.within(0..u64::MAX) {
        assert!(end <= range.start && range.start < range.end);
        assert_eq!(whole.function(range.end - 1), Some((range.start, &**name)));
        end = range.end;
        demangle(name.as_bytes());
    }
    for word in input.split(u8::is_ascii_whitespace).filter_map(|word| str::from_utf8(word).ok()) {
        if let Ok(address) = u64::from_str_radix(word, 16) {
            assert!(kernel.function(address).is_none_or(|function| function.start <= address));
        }
    }
}
