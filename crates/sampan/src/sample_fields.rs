//! The fields of a sample that the CPU fills in, as a recorder and a writer both ask for them.

use sampan_data::{BranchSampleType as Branches, SampleType};

use crate::{Error, Result};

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

/// What `perf record -d` asks for.
pub(crate) const DATA: SampleType = SampleType::ADDR.union(SampleType::DATA_SRC);

/// Parses a list such as `any_call,u`. One that chooses no kind of branch means all kinds.
pub(crate) fn parse_branch_filters(filters: &str) -> Result<Branches> {
    let mut chosen = Branches::empty();
    for word in filters.split([',', ' ']).filter(|word| !word.is_empty()) {
        let name = word.to_lowercase().replace('-', "_");
        let known = || KINDS.iter().chain(&QUALIFIERS);
        let Some(&(_, filter)) = known().find(|known| known.0 == name) else {
            let names = known().map(|known| known.0).collect::<Vec<_>>().join(", ");
            let message = format!("{word:?} is not a branch filter; there are {names}");
            return Err(Error::invalid(message));
        };
        chosen |= filter;
    }
    if !KINDS.iter().any(|kind| chosen.contains(kind.1)) {
        chosen |= Branches::ANY;
    }
    Ok(chosen)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_may_be_spelled_loosely_and_default_to_any_branch() {
        let parse = |text| parse_branch_filters(text).unwrap();
        assert_eq!(parse("ANY-CALL, u,"), Branches::ANY_CALL | Branches::USER);
        assert_eq!(parse("u,save_type"), Branches::ANY | Branches::USER | Branches::TYPE_SAVE);
        assert_eq!(parse(""), Branches::ANY);
    }
}
