//! The fields that a script can print, and perf's syntax for choosing them.

use sampan_data::{Attr, EventDesc, SampleType as S};

use crate::{Error, ErrorKind, Result};

macro_rules! fields {
    ($($field:ident $name:literal $needs:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Field { $($field,)* }

        /// Each field with its name, and the parts of a sample of which it needs one.
        const FIELDS: &[(Field, &str, S)] = &[$((Field::$field, $name, $needs),)*];
    };
}

fields! {
    Comm "comm" S::empty(),
    Pid "pid" S::TID,
    Tid "tid" S::TID,
    Cpu "cpu" S::CPU,
    Misc "misc" S::empty(),
    Time "time" S::TIME,
    Period "period" S::empty(),
    Event "event" S::empty(),
    Trace "trace" S::empty(),
    Addr "addr" S::ADDR,
    DataSource "data_src" S::DATA_SRC,
    Weight "weight" S::WEIGHT.union(S::WEIGHT_STRUCT),
    InstructionLatency "ins_lat" S::WEIGHT_STRUCT,
    RetireLatency "retire_lat" S::WEIGHT_STRUCT,
    Ip "ip" S::IP.union(S::CALLCHAIN),
    Sym "sym" S::empty(),
    SymOffset "symoff" S::empty(),
    Dso "dso" S::empty(),
    SourceLine "srcline" S::empty(),
    Branches "brstack" S::BRANCH_STACK,
    BranchSymbols "brstacksym" S::BRANCH_STACK,
    BranchOffsets "brstackoff" S::BRANCH_STACK,
    PhysicalAddress "phys_addr" S::PHYS_ADDR,
    DataPageSize "data_page_size" S::DATA_PAGE_SIZE,
    CodePageSize "code_page_size" S::CODE_PAGE_SIZE,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Fields(u32);

impl Fields {
    fn of(fields: &[Field]) -> Self {
        Self(fields.iter().fold(0, |bits, &field| bits | 1 << field as u32))
    }

    #[inline]
    pub(super) fn has(self, field: Field) -> bool {
        self.0 >> field as u32 & 1 != 0
    }

    pub(super) fn has_any(self, fields: &[Field]) -> bool {
        self.0 & Self::of(fields).0 != 0
    }
}

/// One use of `-F`.
#[derive(Clone, Debug)]
pub(super) struct Choice {
    /// The `type` of the events that it applies to, if not all.
    kind: Option<u32>,
    /// Whether it starts from no fields, not from those so far.
    replaces: bool,
    added: Fields,
    removed: Fields,
}

impl Choice {
    /// Reads `[TYPE:]FIELD,...` or `[TYPE:]+FIELD,-FIELD,...`.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let (kind, list) =
            text.split_once(':').map_or((None, text), |(kind, list)| (Some(kind), list));
        let kind = kind.map(|kind| match kind.trim() {
            "hw" => Ok(Attr::TYPE_HARDWARE),
            "sw" => Ok(Attr::TYPE_SOFTWARE),
            "trace" => Ok(Attr::TYPE_TRACEPOINT),
            "raw" => Ok(Attr::TYPE_RAW),
            "break" => Ok(Attr::TYPE_BREAKPOINT),
            _ => Err(Error::invalid(format!(
                "there is no type of event \"{kind}\"; choose from hw, sw, trace, raw, break"
            ))),
        });
        let words = || list.split(',').map(str::trim).filter(|word| !word.is_empty());
        let replaces = words().next().is_none_or(|first| !first.starts_with(['+', '-']));
        let (mut added, mut removed) = (Vec::new(), Vec::new());
        for word in words() {
            let name = word.strip_prefix(['+', '-']).unwrap_or(word);
            let (field, ..) = FIELDS.iter().find(|field| field.1 == name).ok_or_else(|| {
                let names = FIELDS.iter().map(|field| field.1).collect::<Vec<_>>().join(", ");
                Error::invalid(format!("there is no field \"{name}\"; choose from {names}"))
            })?;
            if word.starts_with('-') { &mut removed } else { &mut added }.push(*field);
        }
        let (added, removed) = (Fields::of(&added), Fields::of(&removed));
        Ok(Self { kind: kind.transpose()?, replaces, added, removed })
    }

    /// Whether it asks for this field by name.
    pub(super) fn names(&self, field: Field) -> bool {
        self.added.has(field)
    }

    /// Refuses a field that was asked for by name and that no event has.
    pub(super) fn check(&self, events: &[EventDesc]) -> Result<()> {
        let lacking = FIELDS.iter().find(|(field, _, needs)| {
            self.added.has(*field) && !events.iter().any(|event| can_print(&event.attr, *needs))
        });
        let Some((field, name, _)) = lacking else { return Ok(()) };
        let cure = match field {
            // Scripts name these as a matter of course, and do without them.
            Field::Cpu | Field::Time => return Ok(()),
            Field::Branches | Field::BranchSymbols | Field::BranchOffsets => ", or record with -b",
            Field::Addr | Field::DataSource => ", or record with --data",
            Field::Weight => ", or record with --weight",
            _ => "",
        };
        let message =
            format!("the samples were recorded without \"{name}\"; leave that field out{cure}");
        Err(Error::new(ErrorKind::InvalidData, message))
    }
}

fn can_print(attr: &Attr, needs: S) -> bool {
    needs.is_empty() || attr.sample_type.intersects(needs)
}

/// The fields to print for an event, which has `stacks` or not.
pub(super) fn resolve(choices: &[Choice], attr: &Attr, stacks: bool) -> Fields {
    use Field::*;
    let is_tracepoint = attr.kind == Attr::TYPE_TRACEPOINT;
    let own = if is_tracepoint { Trace } else { Period };
    let mut fields = Fields::of(&[Comm, Tid, Cpu, Time, Event, own]).0;
    if stacks || !is_tracepoint {
        fields |= Fields::of(&[Ip, Sym, SymOffset, Dso]).0;
    }
    for choice in choices.iter().filter(|choice| choice.kind.is_none_or(|kind| kind == attr.kind)) {
        fields = (if choice.replaces { 0 } else { fields } | choice.added.0) & !choice.removed.0;
    }
    for (field, ..) in FIELDS.iter().filter(|(.., needs)| !can_print(attr, *needs)) {
        fields &= !Fields::of(&[*field]).0;
    }
    Fields(fields)
}
