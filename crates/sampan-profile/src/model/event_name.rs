//! Takes an event's name apart, however the recorder spelt it.

use sampan_data::CoreType;

/// The letters that perf allows after an event.
const MODIFIERS: &str = "ukhpPGHSDIWebR";
/// Terms that say how an event is sampled, and not what it counts.
const SAMPLING_TERMS: [&str; 7] =
    ["period", "freq", "ldlat", "call-graph", "stack-size", "max-stack", "branch_type"];
/// Other names of generic events: perf's own, and those of Arm's architecture.
const ALIASES: [(&str, &str); 6] = [
    ("cpu-cycles", "cycles"),
    ("cpu_cycles", "cycles"),
    ("inst_retired", "instructions"),
    ("branch-instructions", "branches"),
    ("br_retired", "branches"),
    ("faults", "page-faults"),
];

/// The parts of `cpu_core/cycles,period=9/u`, `cpu_core/cycles:u/`, `cycles/period=9/u` or `cycles:u`.
#[derive(Clone, Debug, Default)]
pub(crate) struct EventName<'a> {
    /// `None` also for `cpu`, which stands for all cores.
    pub(crate) pmu: Option<&'a str>,
    /// Empty if terms alone say what is counted.
    pub(crate) event: &'a str,
    pub(crate) terms: Vec<&'a str>,
    pub(crate) modifiers: String,
}

impl<'a> EventName<'a> {
    pub(crate) fn parse(name: &'a str) -> Self {
        Self::parse_on(name, CoreType::is_usual_name)
    }

    /// `is_pmu` tells `PMU/term=1/` from `EVENT/term=1/`.
    pub(crate) fn parse_on(name: &'a str, is_pmu: impl Fn(&str) -> bool) -> Self {
        let parts =
            name.split_once('/').and_then(|(head, rest)| Some((head, rest.split_once('/')?)));
        // A probe's path has slashes too.
        let parts = parts.filter(|(head, (_, after))| {
            !head.is_empty() && !head.contains(':') && are_modifiers(after)
        });
        let Some((head, (body, after))) = parts else {
            let (event, modifiers) = split_modifiers(name);
            return Self { event, modifiers: modifiers.into(), ..Self::default() };
        };
        let (body, inner) = split_modifiers(body);
        let modifiers = [inner, after].concat().replace(':', "");
        let mut terms: Vec<_> = body.split(',').filter(|term| !term.is_empty()).collect();
        let pmu = Some(head).filter(|&head| head != "cpu");
        match terms.first() {
            Some(first) if !first.contains('=') => {
                Self { pmu, event: terms.remove(0), terms, modifiers }
            }
            _ if pmu.is_none_or(is_pmu) => Self { pmu, event: "", terms, modifiers },
            _ => Self { pmu: None, event: head, terms, modifiers },
        }
    }

    /// What is counted, in a spelling that all its names share.
    pub(crate) fn counted(&self) -> String {
        let alias = ALIASES.iter().find(|(alias, _)| alias.eq_ignore_ascii_case(self.event));
        let is_counted =
            |term: &&str| !SAMPLING_TERMS.contains(&term.split('=').next().unwrap_or(term));
        let mut words: Vec<_> = self.terms.iter().copied().filter(is_counted).collect();
        words.sort_unstable();
        words.insert(0, alias.map_or(self.event, |(_, usual)| usual));
        words.join(",").to_ascii_lowercase()
    }

    pub(crate) fn has_modifiers_of(&self, other: &Self) -> bool {
        let sorted = |name: &Self| {
            let mut letters = name.modifiers.clone().into_bytes();
            letters.sort_unstable();
            letters
        };
        sorted(self) == sorted(other)
    }

    /// The name as on a machine with one core type.
    pub(crate) fn without_pmu(&self) -> String {
        let Self { event, modifiers, .. } = self;
        match (self.terms.join(","), *event) {
            (terms, "") => format!("cpu/{terms}/{modifiers}"),
            (terms, _) if !terms.is_empty() => format!("{event}/{terms}/{modifiers}"),
            _ if modifiers.is_empty() => event.to_string(),
            _ => format!("{event}:{modifiers}"),
        }
    }

    /// Drops the terms that `other` lacks.
    pub(crate) fn keep_common_terms(&mut self, other: &Self) {
        let others: rustc_hash::FxHashSet<_> = other.terms.iter().collect();
        self.terms.retain(|term| others.contains(term));
    }
}

fn are_modifiers(text: &str) -> bool {
    text.chars().all(|letter| letter == ':' || MODIFIERS.contains(letter))
}

fn split_modifiers(text: &str) -> (&str, &str) {
    text.rsplit_once(':').filter(|(_, letters)| are_modifiers(letters)).unwrap_or((text, ""))
}

#[cfg(test)]
mod tests {
    use super::EventName;

    #[test]
    fn every_spelling_gives_its_pmu_and_its_plain_name() {
        for (name, pmu, plain) in [
            ("cpu_core/cycles/", Some("cpu_core"), "cycles"),
            ("cpu_atom/cycles/P", Some("cpu_atom"), "cycles:P"),
            ("cpu_core/cycles:Pu/", Some("cpu_core"), "cycles:Pu"),
            ("cpu_core/cycles/:u", Some("cpu_core"), "cycles:u"),
            ("cpu_core/mem-loads,ldlat=30/P", Some("cpu_core"), "mem-loads/ldlat=30/P"),
            ("armv8_pmuv3_1/event=0x11/u", Some("armv8_pmuv3_1"), "cpu/event=0x11/u"),
            ("cpu/cycles/", None, "cycles"),
            ("cycles/period=9/u", None, "cycles/period=9/u"),
            ("sched:sched_switch", None, "sched:sched_switch"),
            ("/bin/sh:main", None, "/bin/sh:main"),
            ("mem:0x10/8:w", None, "mem:0x10/8:w"),
        ] {
            let parsed = EventName::parse(name);
            assert_eq!((parsed.pmu, &*parsed.without_pmu()), (pmu, plain), "{name}");
        }
    }
}
