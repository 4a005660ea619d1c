//! The stack of an overflow, which the pipeline unwinds and symbolizes as for a recording.

use std::time::Duration;

use sampan_data::{
    Attr, Decoder, EventDesc, Metadata, NamedFrame, Pid, Record, Sample, SampleType, StackQuality,
};

use super::sample::OverflowSample;
use crate::pipeline::{Input, Location, Pipeline, ProcMaps, SidebandResolver};
use crate::symbolize::Symbolizer;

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
    pub fn of(hit: &OverflowSample<'_>) -> Option<Self> {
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
    sideband: SidebandResolver,
    pipeline: Pipeline,
}

impl Stacks {
    /// The process's new mappings must be watched already. Only for precise events does `common` ask for a call chain.
    pub fn new(pid: Pid, common: &Attr) -> Self {
        let mut attr = *common;
        attr.set_precise_ip(common.sample_type.contains(SampleType::CALLCHAIN).into());
        let mut pipeline = Pipeline::new(&Metadata::default(), Symbolizer::live(), false);
        pipeline.set_events(&[EventDesc::new("", attr, [])], 1);
        let detail = &mut pipeline.resolver().detail;
        (detail.kernel_frames, detail.function_offsets) = (false, false);
        let mut stacks = Self { pid, sideband: SidebandResolver::default(), pipeline };
        stacks.sideband.synthesize(pid, 0);
        stacks.advance();
        stacks
    }

    /// Takes a sideband record.
    pub fn follow(&mut self, record: Record) {
        match record {
            Record::Lost(lost) => self.sideband.synthesize(self.pid, lost.stamp.time.unwrap_or(0)),
            record => self.sideband.add(Input::Record(record)),
        }
        self.advance();
        self.pipeline.forget_what_is_gone(ProcMaps::read);
    }

    pub fn unwind(&mut self, StackCopy(sample): StackCopy) -> OverflowStack {
        self.pipeline.push(Input::Record(sample.into()));
        let quality = loop {
            self.pipeline.advance(u64::MAX, false);
            let passed = self.pipeline.resolver().records.iter().find_map(|it| match &it.record {
                Record::Sample(sample) => Some(sample.quality),
                _ => None,
            });
            match passed {
                Some(quality) => break quality,
                // The process has a perf map, whose line for this code may come a little after the code has run.
                None => std::thread::sleep(Duration::from_millis(5)),
            }
        };
        self.pipeline.symbolize();
        let frames = self.pipeline.resolver().locations.iter().flat_map(frames).collect();
        self.pipeline.resolver().clear();
        OverflowStack { frames, quality }
    }

    fn advance(&mut self) {
        self.sideband.take().into_iter().for_each(|input| self.pipeline.push(input));
        self.pipeline.advance(u64::MAX, false);
        self.pipeline.resolver().clear();
    }
}

fn frames(location: &Location) -> Vec<OverflowFrame> {
    let label = if location.code.jit_pid.is_some() { "[jit]" } else { "[unknown]" };
    let unnamed = || NamedFrame::new(label, None, None);
    let names = if location.frames().is_empty() { &[unnamed()] } else { location.frames() };
    let frame = |(depth, name): (usize, &NamedFrame)| OverflowFrame {
        address: location.looked_up_address(),
        name: name.clone(),
        inlined: depth + 1 < names.len(),
    };
    names.iter().enumerate().map(frame).collect()
}
