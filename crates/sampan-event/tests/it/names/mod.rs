//! Event names: against perf, against made-up machines, and against the kernel.

mod against_perf;
mod layouts;
mod mistakes;
mod probes;
mod trees;
mod vendors;

use sampan_data::{Attr, AttrFlags, Tid};
use sampan_event::names::{Catalog, Event};
use sampan_event::{Descriptor, Scope};

/// The events that `text` stands for, whatever their groups.
#[track_caller]
fn events(catalog: &Catalog, text: &str) -> Vec<Event> {
    let groups = catalog.parse(text).unwrap_or_else(|error| panic!("{error}"));
    groups.into_iter().flat_map(|group| group.events).collect()
}

#[track_caller]
fn one(catalog: &Catalog, text: &str) -> Event {
    let [event] = events(catalog, text).try_into().expect("one event");
    event
}

#[track_caller]
fn assert_refused(catalog: &Catalog, text: &str, advice: &str) {
    let message = catalog.parse(text).expect_err(text).to_string();
    assert!(message.contains(advice), "{text} gave: {message}");
}

/// What the events of `text` add up to on a thread while `work` runs.
#[track_caller]
fn count(text: &str, thread: u32, work: impl FnOnce()) -> u64 {
    let open = |event: &Event| {
        let attr = Attr { flags: event.attr.flags | AttrFlags::DISABLED, ..event.attr };
        let descriptor =
            Descriptor::open(&attr, Scope::Thread(Tid::new(thread), None), None).expect(text);
        event.filter.iter().for_each(|filter| descriptor.set_filter(filter).expect(text));
        descriptor
    };
    let descriptors: Vec<_> = events(&Catalog::system(), text).iter().map(open).collect();
    descriptors.iter().for_each(|descriptor| descriptor.enable().unwrap());
    work();
    let read = |descriptor: &Descriptor| {
        let mut value = [0];
        descriptor.read(&mut value).unwrap();
        value[0]
    };
    descriptors.iter().map(read).sum()
}
