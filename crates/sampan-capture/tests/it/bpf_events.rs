//! BPF captures with the kernel's events: tracepoints, inheritance, and rings that are full or missing.

use sampan_capture::bpf::{EventKind, Process};
use sampan_capture::input::BIAS;
use sampan_capture::{Recipe, items};
use sampan_data::{Attr, AttrFlags};
use sampan_event::bpf::thread_pointer;
use sampan_event::tracefs::Tracefs;
use sampan_event::{Descriptor, Scope, thread};
use sampan_testkit::{Guest, kernel_version, lack, require_root, tests};

use crate::bpf::{firsts, inputs_recipe};
use crate::sampler::{RING_BYTES, Sampler, attr, fault, own_pid, page_faults};

fn getppid() -> Attr {
    require_root();
    let Ok(tracefs) = Tracefs::find() else { lack("needs tracefs") };
    let id = tracefs.read("syscalls/sys_enter_getppid/id").unwrap();
    attr(Attr::TYPE_TRACEPOINT, id.trim().parse().unwrap(), AttrFlags::empty())
}

fn a_tracepoint_captures_only_known_processes_and_only_once() {
    let attr = getppid();
    let mut sampler = Sampler::of(&inputs_recipe(), &attr, EventKind::Tracepoint, RING_BYTES);
    let second = Descriptor::open(&attr, Scope::Thread(thread::CALLER, None), None).unwrap();
    sampler.bpf.attach(&second, EventKind::Tracepoint).unwrap();
    sampler.event.enable().unwrap();
    let _ = rustix::process::getppid();
    sampler.use_recipe(&inputs_recipe(), Process { salt: 5, ..Process::default() });
    let _ = rustix::process::getppid();
    let samples = sampler.drain();
    assert_eq!(Vec::from_iter(samples.iter().map(|sample| sample.records)), [0, 1]);
    let (tid, found) = (thread::current().get().into(), firsts(&samples[1].capture));
    let has_btf = std::fs::exists("/sys/kernel/btf/vmlinux").unwrap();
    let sp = if kernel_version() >= (5, 15) && has_btf { samples[1].sp } else { 0 };
    assert_eq!(found, [tid, 0, thread_pointer(), sp, 0, 0, 5]);
}

fn an_inherited_event_uses_a_recipe_that_was_added_later() {
    let attr = page_faults(AttrFlags::INHERIT);
    let mut sampler = Sampler::of(&Recipe::default(), &attr, EventKind::Sampled, RING_BYTES);
    let (bpf, event) = (&sampler.bpf, &sampler.event);
    let child = || {
        let recipe = Some(bpf.add_recipe(&inputs_recipe()).unwrap());
        bpf.set_process(own_pid(), Process { recipe, ..Process::default() }).unwrap();
        event.enable().unwrap();
        fault();
        event.disable().unwrap();
        (thread::current(), thread_pointer())
    };
    let (tid, pointer) = std::thread::scope(|scope| scope.spawn(child).join().unwrap());
    let samples = Vec::from_iter(sampler.drain().into_iter().filter(|sample| sample.tid == tid));
    assert!(!samples.is_empty());
    for sample in samples {
        assert_eq!(firsts(&sample.capture), [tid.get().into(), 0, pointer, sample.sp, 0, 0, 0]);
    }
}

fn a_sample_whose_capture_finds_no_room_is_lost_once() {
    let bytes = vec![1_u8; 20_000];
    let mut recipe = Recipe::default();
    recipe.repeat(5, |block| block.copy(16, BIAS, 20_000, 0));
    let attr = page_faults(AttrFlags::empty());
    let mut sampler = Sampler::of(&Recipe::default(), &attr, EventKind::Sampled, 64 << 10);
    sampler.use_recipe(&recipe, Process { bias: bytes.as_ptr() as u64, ..Process::default() });
    sampler.event.enable().unwrap();
    (0..3).for_each(|_| fault());
    sampler.event.disable().unwrap();
    let mut faults = [0; 3];
    sampler.event.read(&mut faults).unwrap();
    assert!(sampler.drain().is_empty());

    sampler.bpf.remove_process(own_pid());
    assert_eq!(sampler.sample().capture, []);
    assert!(faults[0] >= 3);
    assert_eq!(sampler.lost, faults[0]);
}

fn a_disabled_output_leaves_the_sample_alone() {
    let mut sampler = Sampler::new(&inputs_recipe());
    sampler.output.disable().unwrap();
    assert_eq!(sampler.sample().records, 0);
    sampler.output.enable().unwrap();
    assert_eq!(items(&sampler.sample().capture).count(), 7);
    assert_eq!(sampler.lost, 0);
}

tests![
    a_tracepoint_captures_only_known_processes_and_only_once.also_in(Guest::FourCpus),
    an_inherited_event_uses_a_recipe_that_was_added_later.also_in(Guest::FourCpus),
    a_sample_whose_capture_finds_no_room_is_lost_once.also_in(Guest::FourCpus),
    a_disabled_output_leaves_the_sample_alone.also_in(Guest::FourCpus),
];
