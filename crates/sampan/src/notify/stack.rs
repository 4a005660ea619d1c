//! The stack of an overflow, unwound and named as the recorder does it.

use rustc_hash::FxHashMap;
use sampan_data::{
    Attr, Decoder, EventDesc, Metadata, NamedFrame, Pid, Record, Sample, SampleType, StackQuality,
};

use super::feed::Hit;
use crate::analysis::{Analysis, Origin};
use crate::record::intake::{Arrival, Intake};
use crate::symbolize::Kernel;

/// The frames of a thread at an overflow.
#[derive(Clone, Debug)]
pub struct OverflowStack {
    frames: Vec<OverflowFrame>,
    quality: StackQuality,
}

impl OverflowStack {
    /// The frames, innermost first. An inlined function has one of its own.
    pub fn frames(&self) -> &[OverflowFrame] {
        &self.frames
    }

    /// Whether the frames reach the thread's root.
    pub fn quality(&self) -> StackQuality {
        self.quality
    }
}

/// A function on an [`OverflowStack`].
#[derive(Clone, Debug)]
pub struct OverflowFrame {
    address: u64,
    name: NamedFrame,
    inlined: bool,
}

impl OverflowFrame {
    /// The function's name. Code that has none is like `[libfoo.so]+0x1a20`, or else `[jit]` or `[unknown]`.
    pub fn function(&self) -> &str {
        &self.name.function
    }

    /// The source file, if debug data gives it.
    pub fn file(&self) -> Option<&str> {
        self.name.file.as_deref()
    }

    /// The line in it.
    pub fn line(&self) -> Option<u32> {
        self.name.line
    }

    /// The address in memory of the instruction, or of the last byte of the call.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Whether the function was inlined into that of the next frame.
    pub fn is_inlined(&self) -> bool {
        self.inlined
    }
}

/// A sample with its registers and the valid bytes of its stack.
pub(super) struct StackCopy(Sample);

impl StackCopy {
    pub fn of(hit: &Hit<'_>) -> Option<Self> {
        let common = Some(hit.group.setup.common).filter(|attr| attr.sample_stack_user != 0)?;
        match Decoder::single(common).decode(hit.record.0) {
            Ok(Record::Sample(sample)) => Some(Self(sample)),
            _ => None,
        }
    }

    pub fn bytes(&self) -> usize {
        self.0.user_stack.len()
    }
}

/// Follows this process's mappings, and turns copies of stacks into frames.
pub(super) struct Stacks {
    pid: Pid,
    intake: Intake,
    analysis: Analysis,
    /// By module and place.
    names: FxHashMap<(usize, u64), (std::sync::Arc<crate::analysis::Module>, Vec<NamedFrame>)>,
}

impl Stacks {
    /// The process's new mappings must be watched already. Only for precise events does `common` ask for a call chain.
    pub fn new(pid: Pid, common: &Attr) -> Self {
        let is_precise = common.sample_type.contains(SampleType::CALLCHAIN);
        let mut analysis = Analysis::new(&Metadata::default(), None, false);
        let mut attr = Attr::default();
        attr.set_precise_ip(is_precise.into());
        analysis.know_events(&[EventDesc::new("", attr, [])]);
        let mut stacks =
            Self { pid, intake: Intake::default(), analysis, names: FxHashMap::default() };
        stacks.intake.describe(pid, 0);
        stacks.take_in();
        stacks
    }

    pub fn follow(&mut self, record: Record) {
        self.analysis
            .forget_what_is_gone(record.time().unwrap_or(0), crate::analysis::Mapped::read);
        match record {
            Record::Lost(lost) => self.intake.describe(self.pid, lost.stamp.time.unwrap_or(0)),
            record => self.intake.add(record),
        }
        self.take_in();
    }

    pub fn unwind(&mut self, StackCopy(mut sample): StackCopy) -> OverflowStack {
        let mut frames = Vec::new();
        for (address, module, place) in self.analysis.user_places(&mut sample) {
            if matches!(module.origin, Origin::Generated { .. }) {
                let name = NamedFrame::new("[jit]", None, None);
                frames.push(OverflowFrame { address, name, inlined: false });
                continue;
            }
            // The entry holds the module, so that no other takes its index.
            let (_, names) = self.names.entry((module.index, place)).or_insert_with(|| {
                let named = module.name(vec![place], &Kernel::running()).addresses.pop();
                let frames = named.map(|it| it.frames).filter(|frames| !frames.is_empty());
                (module, frames.unwrap_or_else(|| vec![NamedFrame::new("[unknown]", None, None)]))
            });
            frames.extend(names.iter().enumerate().map(|(depth, name)| OverflowFrame {
                address,
                name: name.clone(),
                inlined: depth + 1 < names.len(),
            }));
        }
        OverflowStack { frames, quality: sample.quality }
    }

    fn take_in(&mut self) {
        for Arrival { mut record, binary, .. } in self.intake.take() {
            match &mut record {
                Record::Mmap(mmap) => self.analysis.add_mapping(mmap, binary),
                record => self.analysis.add(record),
            }
        }
    }
}
