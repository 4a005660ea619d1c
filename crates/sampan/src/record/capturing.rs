//! Decides what a recording captures with its samples, and takes the captures of BPF out of the rings.

use std::fs::File;
use std::sync::Arc;

use sampan_capture::bpf::Assembler;
use sampan_data::{Arch, Attr, AttrFlags, Cpu, Decoder, Record, SampleType};
use sampan_event::Descriptor;
use sampan_event::names::binary_path;
use sampan_files::{open_mapped, open_regular};
use sampan_stack::unwind::Registers;

use super::drain::filter::Events;
use super::event_set::EventSet;
use super::options::Options;
use super::period;
use super::plan::Plan;
use super::rings::CpuRings;
use crate::capture::{KernelCapture, LiveCapture, Method, Wants};
use crate::pipeline::Input;
use crate::symbolize::FileSource;
use crate::target::TargetKind;

/// Without privilege a capture takes about 100 µs from its thread, so at the default rate only one sample in this many
/// is matched by one.
const SAMPLES_PER_TRIGGER: u64 = 9;
const LEAST_TRIGGER_RATE: u64 = 115;

/// The size of the kernel's copy, unless the rest of a stack is not wanted: the user has chosen the size, or a
/// watchpoint's bursts leave no room.
fn stacks_beyond(plan: &Plan, options: &Options) -> Option<u64> {
    let copied = plan.attrs().next()?.sample_stack_user.into();
    (options.stack_copy.is_none() && !options.watching).then_some(copied)
}

fn is_wanted(plan: &Plan, options: &Options) -> bool {
    options.call_graph.unwinds() && (!options.native_only || stacks_beyond(plan, options).is_some())
}

/// BPF for the events of `plan`, if it is needed and allowed. It must be there before they are opened.
pub(super) fn load_bpf(
    plan: &Plan,
    target: &TargetKind,
    options: &Options,
    ring: usize,
) -> Option<Arc<KernelCapture>> {
    let is_whole_machine =
        matches!(target, TargetKind::Everything | TargetKind::Cpus(_) | TargetKind::Cgroup(_));
    is_wanted(plan, options)
        .then(|| KernelCapture::new(stacks_beyond(plan, options), is_whole_machine, ring))?
}

/// Whether the target is, or is about to be, a Go program.
pub(super) fn is_go(target: &TargetKind) -> bool {
    let is_go = |file: Option<File>| {
        let elf = file.filter(|_| Arch::HOST == Arch::X86_64).and_then(FileSource::parse);
        elf.is_some_and(|(elf, _)| elf.section_by_name(".go.buildinfo").is_some())
    };
    let runs_go = |id: u32| is_go(open_mapped(format!("/proc/{id}/exe").as_ref()));
    match target {
        TargetKind::Command(_, program) => {
            is_go(binary_path::locate(program).and_then(|it| open_regular(&it)))
        }
        TargetKind::Processes(pids) => pids.iter().any(|pid| runs_go(pid.get())),
        TargetKind::Threads(tids) => tids.iter().any(|tid| runs_go(tid.get())),
        _ => false,
    }
}

/// The index of the triggers' event, which follows those of the plan in the pipeline.
pub(super) fn trigger_event(plan: &Plan) -> usize {
    plan.events.len()
}

pub(super) fn start(
    plan: &Plan,
    target: &TargetKind,
    options: &Options,
) -> Option<Arc<LiveCapture>> {
    if !is_wanted(plan, options) {
        return None;
    }
    let (runtimes, stacks_beyond) = (!options.native_only, stacks_beyond(plan, options));
    if let Some(kernel) = &plan.bpf {
        if let (TargetKind::Command(_, program), true) = (target, runtimes) {
            kernel.preload(program);
        }
        let events = (0..plan.events.len()).collect();
        return Some(LiveCapture::new(
            Wants { runtimes, stacks_beyond, events },
            Method::Bpf(kernel.clone()),
        ));
    }
    // A trigger's sample can stand for others only if they stand for time, and have nothing that it lacks.
    let special = SampleType::BRANCH_STACK | SampleType::ADDR;
    let events = plan.time_events().into_iter().map(|event| event.index);
    let events: Vec<_> =
        events.filter(|&it| !plan.events[it].event.attr.sample_type.intersects(special)).collect();
    let mut flags =
        events.first().map_or(AttrFlags::empty(), |&it| plan.events[it].event.attr.flags);
    flags &= AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_CALLCHAIN_KERNEL;
    flags.set(AttrFlags::EXCLUDE_CALLCHAIN_USER, !plan.follows_frame_pointers);
    flags.set(
        AttrFlags::INHERIT,
        !matches!(target, TargetKind::Threads(_) | TargetKind::CurrentThread),
    );
    let rate = plan.expected_rate().max(1) as u64;
    let rate = (rate / SAMPLES_PER_TRIGGER).max(LEAST_TRIGGER_RATE).min(rate);
    let clock = Attr {
        kind: Attr::TYPE_SOFTWARE,
        sample_period: period::detuned(rate, u64::MAX),
        flags,
        ..Attr::default()
    };
    let method = Method::Preempt { clock, event: trigger_event(plan), is_eager: true };
    Some(LiveCapture::new(Wants { runtimes, stacks_beyond, events }, method))
}

/// The drain's part in capturing.
pub(crate) struct CaptureDrain {
    pub(crate) capture: Arc<LiveCapture>,
    /// The events that BPF writes to, and the index by which the decoder knows them.
    outputs: Vec<(Cpu, Arc<Descriptor>)>,
    output_event: usize,
    assembler: Assembler,
}

impl CaptureDrain {
    pub(crate) fn new(capture: Arc<LiveCapture>, plan: &Plan) -> Self {
        let (outputs, assembler) = Default::default();
        Self { capture, outputs, output_event: Events::bpf_output(plan), assembler }
    }

    /// Has BPF write its captures into the ring of a CPU. If that fails, the samples there have none.
    pub(crate) fn connect(
        &mut self,
        rings: &CpuRings,
        event_set: &EventSet,
        decoder: &mut Decoder,
    ) {
        let Some(kernel) = self.capture.kernel() else { return };
        let Ok(output) = kernel.open_output(rings.cpu, &rings.samples.owner).map(Arc::new) else {
            return;
        };
        let Ok(id) = output.id() else { return };
        decoder.add_id(self.output_event, id);
        // A tracepoint's program runs through pauses too.
        event_set.add_follower(&output);
        self.outputs.retain(|(cpu, _)| *cpu != rings.cpu);
        self.outputs.push((rings.cpu, output));
    }

    /// Gives a sample the capture that came just before it in its ring. Says whether the record was a part of one.
    #[inline]
    pub(crate) fn uses_up(&mut self, record: &mut Record) -> bool {
        match record {
            Record::Sample(sample) if sample.event == self.output_event => {
                self.assembler.add(sample.tid, &sample.details().raw);
                return true;
            }
            Record::Sample(sample) if !self.assembler.is_empty() => {
                let registers =
                    sample.user_regs.as_ref().map(|it| Registers::from_sample(Arch::HOST, it));
                let capture = self.assembler.take(sample.tid, registers.and_then(|it| it.sp()));
                if !capture.is_empty() && sample.user_regs.is_some() {
                    sample.details_mut().capture = capture;
                }
            }
            Record::Lost(_) => self.assembler.clear(),
            _ => {}
        }
        false
    }

    /// Exchanges the capture in hand with that of a ring, whose sample may come only with the next pass.
    pub(crate) fn swap_pending(&mut self, pending: &mut Assembler) {
        std::mem::swap(&mut self.assembler, pending);
    }

    pub(crate) fn mark_drained(&self, cpu: Cpu) {
        self.capture.kernel().inspect(|kernel| kernel.mark_drained(cpu));
    }

    /// Shows the capture the forks, execs, exits and mappings among `inputs`, in time order.
    pub(crate) fn observe(&self, inputs: &[Input], now: u64) {
        let is_task =
            |record: &Record| matches!(record, Record::Fork(_) | Record::Comm(_) | Record::Exit(_));
        let matters = |input: &Input| {
            matches!(input, Input::Mapping(..)) || matches!(input, Input::Record(it) if is_task(it))
        };
        let changes = inputs.iter().enumerate().filter(|(_, input)| matters(input));
        let mut changes: Vec<_> = changes.map(|(index, input)| (input.time(), index)).collect();
        changes.sort_unstable();
        changes.into_iter().for_each(|(_, index)| inputs[index].show_to(&self.capture));
        self.capture.tend(now);
    }
}
