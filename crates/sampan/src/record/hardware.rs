//! What a sample holds only with help from the CPU: branch stacks, data addresses and weights.

use sampan_data::{Attr, BranchSampleType as Branches, SampleType};

use super::options::{CallGraph, Options};
use crate::{Error, ErrorKind, Result};

/// The filters that choose branches, under perf's names.
const KINDS: [(&str, Branches); 11] = [
    ("any", Branches::ANY),
    ("any_call", Branches::ANY_CALL),
    ("any_ret", Branches::ANY_RETURN),
    ("call", Branches::CALL),
    ("ind_call", Branches::IND_CALL),
    ("ind_jmp", Branches::IND_JUMP),
    ("cond", Branches::COND),
    ("stack", Branches::CALL_STACK),
    ("abort_tx", Branches::ABORT_TX),
    ("in_tx", Branches::IN_TX),
    ("no_tx", Branches::NO_TX),
];
/// The filters that say where those may lead, and what to keep of each.
const QUALIFIERS: [(&str, Branches); 8] = [
    ("u", Branches::USER),
    ("k", Branches::KERNEL),
    ("hv", Branches::HV),
    ("no_flags", Branches::NO_FLAGS),
    ("no_cycles", Branches::NO_CYCLES),
    ("save_type", Branches::TYPE_SAVE),
    ("hw_index", Branches::HW_INDEX),
    ("priv", Branches::PRIV_SAVE),
];
const CALL_STACK: &str = "stack,u,no_flags,no_cycles,hw_index";

pub(crate) const DATA: SampleType = SampleType::ADDR.union(SampleType::DATA_SRC);

/// Parses a list such as `any_call,u`. One that chooses no kind of branch means all kinds.
pub(crate) fn parse_filters(filters: &str) -> Result<Branches> {
    let mut chosen = Branches::empty();
    for word in filters.split([',', ' ']).filter(|word| !word.is_empty()) {
        let name = word.to_lowercase().replace('-', "_");
        let known = || KINDS.iter().chain(&QUALIFIERS);
        let Some(&(_, filter)) = known().find(|known| known.0 == name) else {
            let names = known().map(|known| known.0).collect::<Vec<_>>().join(", ");
            let message = format!("{word:?} is not a branch filter; there are {names}");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        };
        chosen |= filter;
    }
    if !KINDS.iter().any(|kind| chosen.contains(kind.1)) {
        chosen |= Branches::ANY;
    }
    Ok(chosen)
}

/// Adds to `attr` the fields that `options` ask for.
pub(crate) fn set_fields(attr: &mut Attr, options: &Options) -> Result<()> {
    let call_stack = (options.call_graph == CallGraph::Lbr).then_some(CALL_STACK);
    if let Some(filters) = options.branches.as_deref().or(call_stack) {
        attr.sample_type |= SampleType::BRANCH_STACK;
        attr.branch_sample_type = parse_filters(filters)?;
    }
    if options.data {
        attr.sample_type |= DATA;
    }
    attr.sample_type.set(SampleType::WEIGHT_STRUCT, options.weights);
    Ok(())
}

/// The events to try, best first, if none was named and cpu-clock cannot stand in.
pub(crate) fn default_events(options: &Options) -> Option<&'static [&'static str]> {
    if options.data || options.weights {
        // Some of Intel's cores sample loads only behind a helper event. On AMD, precise cycles are
        // IBS, which describes loads and stores. Arm's counters take any precision and describe nothing.
        let on_x86 = &["mem-loads:P", "{mem-loads-aux,mem-loads:P}", "cycles:pp"];
        Some(if cfg!(target_arch = "x86_64") { on_x86 } else { &[] })
    } else {
        (options.branches.is_some() || options.call_graph == CallGraph::Lbr).then_some(&["cycles"])
    }
}

pub(crate) fn no_memory_sampling() -> Error {
    let message = "cannot sample data addresses and weights: that needs a physical machine with Intel's PEBS or \
                   AMD's IBS; the event \"page-faults\" has data addresses on any machine";
    Error::new(ErrorKind::Unsupported, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_may_be_spelled_loosely_and_default_to_any_branch() {
        let parse = |text| parse_filters(text).unwrap();
        assert_eq!(parse("ANY-CALL, u,"), Branches::ANY_CALL | Branches::USER);
        assert_eq!(parse("u,save_type"), Branches::ANY | Branches::USER | Branches::TYPE_SAVE);
        assert_eq!(parse(""), Branches::ANY);
    }
}
