//! Building a profile.

use sampan_data::{Pid, Tid};
use sampan_profile::{FrameName, ModuleKind, NewSample, ProfileBuilder, StackId, Unit};

use crate::example::{Example, MILLISECOND, folded, typical};

fn names_may_arrive_after_the_samples() {
    let mut builder = ProfileBuilder::new();
    let event = builder.event("cycles", Unit::Count);
    let thread = builder.thread(Pid::new(1), Tid::new(1), "app", "app");
    let module = builder.module("/lib/libfoo.so", None, ModuleKind::User);
    let [outer, inner] = [0x10, 0x1a28].map(|offset| builder.location(module, offset).0);
    assert_eq!(builder.location(module, 0x10), (outer, false));
    let stack = [outer, inner]
        .into_iter()
        .fold(StackId::EMPTY, |stack, location| builder.push(stack, location));
    builder.add(NewSample::new(event, thread, stack, 5));
    let before = builder.snapshot();

    builder.name_location(outer, None, [FrameName::new("inlined"), FrameName::new("main")]);
    builder.name_location(inner, Some(0x1a28), [FrameName::new("leaf")]);
    let after = builder.finish();
    assert_eq!(folded(&before), "app;[libfoo.so];[libfoo.so] 1\n");
    assert_eq!(folded(&after), "app;main;inlined;leaf 1\n");
    let (stack, _) = after.stacks().next().unwrap();
    assert_eq!(
        stack.frames().map(|frame| frame.is_inlined()).collect::<Vec<_>>(),
        [false, true, false]
    );
    assert!(after.samples().is_none());
}

fn clearing_forgets_samples_and_keeps_names() {
    let mut builder = typical().builder;
    builder.facts_mut().lost = 3;
    let module = builder.module("/lib/libfoo.so", None, ModuleKind::User);
    let (location, _) = builder.location(module, 1);
    builder.name_location(location, None, [FrameName::new("kept")]);
    builder.clear_samples();

    let event = builder.event("cpu-clock", Unit::Nanoseconds);
    let thread = builder.thread(Pid::new(1), Tid::new(1), "app", "app");
    let stack = builder.push(StackId::EMPTY, location);
    builder.add(NewSample::new(event, thread, stack, 1));
    let profile = builder.finish();
    assert_eq!(folded(&profile), "app;kept 1\n");
    assert_eq!((profile.facts().lost, profile.samples().unwrap().len()), (0, 1));
}

fn the_sample_table_is_in_order_of_time() {
    let mut example = Example::new();
    for (name, time) in [("late", 30), ("early", 10), ("middle", 20)] {
        example.add(name, |sample, _| sample.time = time);
    }
    let profile = example.finish();
    let rows = profile
        .samples()
        .unwrap()
        .map(|sample| (sample.time(), sample.period(), format!("{:?}", sample.stack())));
    let expected = [(10, "early"), (20, "middle"), (30, "late")]
        .map(|(time, name)| (time, MILLISECOND, format!("[{name:?}]")));
    assert_eq!(rows.collect::<Vec<_>>(), expected);
    assert_eq!(profile.start_time(), 10);
}

sampan_testkit::tests![
    names_may_arrive_after_the_samples,
    clearing_forgets_samples_and_keeps_names,
    the_sample_table_is_in_order_of_time,
];
