//! What a profile holds: totals, events, functions, stacks and samples.

use std::ffi::c_char;
use std::sync::OnceLock;

use sampan::Profile;
use sampan::profile::{Cost, Event, Unit};

use crate::boundary::{Failure, Strings};
use crate::frames::*;
use crate::groups::LastGroups;
use crate::status::*;
use crate::target::signed;

/// The totals of a profile.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_profile_info {
    pub size: usize,
    /// The event that the totals, the functions and the stacks speak of.
    pub event: *const c_char,
    pub samples: u64,
    /// The sum of their periods.
    pub period: u64,
    pub event_count: usize,
    pub stack_count: usize,
    /// The single samples that were kept, of all events.
    pub kept_sample_count: usize,
    /// Records that the kernel dropped.
    pub lost: u64,
    /// Samples that the recorder dropped.
    pub shed: u64,
    /// Times that the kernel paused sampling.
    pub throttled: u64,
    pub branch_entries: u64,
    /// How long the recording lasted, or `SAMPAN_NO_VALUE`.
    pub duration_ns: u64,
    /// What the target used meanwhile, or `SAMPAN_NO_VALUE`.
    pub cpu_time_ns: u64,
    /// The share of that which the samples stand for, from 0 to 1, or NaN.
    pub coverage: f64,
    /// The command that was recorded, or the title.
    pub title: *const c_char,
    /// False if the recorder was killed or the file was cut short.
    pub finished: sampan_bool,
    pub whole_machine: sampan_bool,
}

/// What an event's periods count: one of `SAMPAN_UNIT_*`.
pub type sampan_unit = u32;

/// Occurrences, such as cycles or page faults.
pub const SAMPAN_UNIT_COUNT: sampan_unit = 0;
/// Time.
pub const SAMPAN_UNIT_NANOSECONDS: sampan_unit = 1;
/// Memory.
pub const SAMPAN_UNIT_BYTES: sampan_unit = 2;

/// An event that was sampled, with its totals.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_sampled_event {
    pub size: usize,
    pub name: *const c_char,
    pub samples: u64,
    pub period: u64,
    pub unit: sampan_unit,
    /// With 2, a period of 150 stands for 1.5. It is 0, except for folded stacks with fractions.
    pub decimals: u32,
    /// The share of the time in which it had a counter: under 1 if it was multiplexed, and NaN if unknown.
    pub running_share: f64,
}

/// What a function cost.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_function {
    pub size: usize,
    pub name: *const c_char,
    /// Such as "libc.so.6".
    pub module_name: *const c_char,
    /// In the function itself.
    pub self_samples: u64,
    pub self_period: u64,
    /// In it and in all that it called.
    pub total_samples: u64,
    pub total_period: u64,
    pub code: sampan_code,
    /// It is 0.
    pub reserved: u32,
    /// For `SAMPAN_CODE_RUNTIME`, the language, such as "Python". Otherwise "".
    pub language: *const c_char,
}

/// A call stack in a thread, with what was spent in it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_stack {
    pub size: usize,
    /// For `sampan_profile_get_frame`.
    pub id: usize,
    pub samples: u64,
    pub period: u64,
    pub thread_name: *const c_char,
    /// The command line of the process, or else its name.
    pub process_name: *const c_char,
    /// The named region that the thread was in.
    pub label: *const c_char,
    pub pid: i32,
    pub tid: i32,
    pub quality: sampan_quality,
    pub state: sampan_state,
    /// The kind of core of a hybrid CPU, such as "cpu_atom". Otherwise it is empty.
    pub core_type: *const c_char,
}

/// One sample of a profile.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_sample {
    pub size: usize,
    /// For `sampan_profile_get_frame`.
    pub stack_id: usize,
    /// On the recording's clock.
    pub time_ns: u64,
    pub period: u64,
    pub event: *const c_char,
    pub thread_name: *const c_char,
    pub pid: i32,
    pub tid: i32,
    /// It is -1 if it was not recorded.
    pub cpu: i32,
    pub state: sampan_state,
    /// As in `sampan_stack`.
    pub core_type: *const c_char,
}

tagged!(sampan_profile_info, sampan_sampled_event, sampan_function, sampan_stack, sampan_sample);

// SAFETY: its pointers are to strings that never change.
unsafe impl Send for sampan_function {}
// SAFETY: the same.
unsafe impl Sync for sampan_function {}

/// Call stacks, and what each of them cost. It never changes.
pub struct sampan_profile {
    pub(crate) profile: Profile,
    functions: OnceLock<Vec<sampan_function>>,
    stacks: OnceLock<Vec<(usize, Cost)>>,
    last_stack: LastStack,
    pub(crate) last_groups: LastGroups,
    pub(crate) strings: Strings,
}

impl From<Profile> for sampan_profile {
    fn from(profile: Profile) -> Self {
        let (functions, stacks, last_stack, last_groups, strings) = Default::default();
        Self { profile, functions, stacks, last_stack, last_groups, strings }
    }
}

impl sampan_profile {
    fn stacks(&self) -> &[(usize, Cost)] {
        let list = || self.profile.stacks().map(|(stack, cost)| (stack.id(), cost)).collect();
        self.stacks.get_or_init(list)
    }

    fn functions(&self) -> &[sampan_function] {
        self.functions.get_or_init(|| {
            let functions = self.profile.functions().into_iter().map(|cost| {
                result!(sampan_function {
                    name: self.strings.of(cost.function().name()),
                    module_name: self.strings.of(cost.function().module()),
                    self_samples: cost.self_cost().samples(),
                    self_period: cost.self_cost().period(),
                    total_samples: cost.total_cost().samples(),
                    total_period: cost.total_cost().period(),
                    code: code(cost.function().kind()),
                    reserved: 0,
                    language: self.strings.of(cost.function().language().unwrap_or_default()),
                })
            });
            functions.collect()
        })
    }
}

/// The totals.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_profile_describe(
    profile: *const sampan_profile,
    info: *mut sampan_profile_info,
) -> sampan_status {
    call!(handle(profile), result(info) => {
        let (it, facts) = (&profile.profile, profile.profile.facts());
        info.fill(result!(sampan_profile_info {
            event: profile.strings.of(it.event().map_or("", Event::name)),
            samples: it.total().samples(),
            period: it.total().period(),
            event_count: it.events().len(),
            stack_count: profile.stacks().len(),
            kept_sample_count: it.samples().map_or(0, |samples| samples.len()),
            lost: facts.lost,
            shed: facts.shed,
            throttled: facts.throttled,
            branch_entries: facts.branch_entries,
            duration_ns: facts.duration.map_or(SAMPAN_NO_VALUE, nanoseconds),
            cpu_time_ns: facts.cpu_time.map_or(SAMPAN_NO_VALUE, nanoseconds),
            coverage: it.coverage().unwrap_or(f64::NAN),
            title: profile.strings.of(facts.command.as_deref().unwrap_or_default()),
            finished: facts.finished.into(),
            whole_machine: facts.whole_machine.into(),
        }))
    })
}

/// An event that was recorded. `sampan_profile_filter` chooses among them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_profile_get_event(
    profile: *const sampan_profile,
    index: usize,
    event: *mut sampan_sampled_event,
) -> sampan_status {
    call!(handle(profile), result(event) => {
        let found = profile.profile.events().get(index).ok_or(Failure::END)?;
        event.fill(result!(sampan_sampled_event {
            name: profile.strings.of(found.name()),
            samples: found.total().samples(),
            period: found.total().period(),
            unit: match found.unit() {
                Unit::Nanoseconds => SAMPAN_UNIT_NANOSECONDS,
                Unit::Bytes => SAMPAN_UNIT_BYTES,
                _ => SAMPAN_UNIT_COUNT,
            },
            decimals: found.decimals(),
            running_share: found.running_share().unwrap_or(f64::NAN),
        }))
    })
}

/// A function that is on some stack, highest self cost first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_profile_get_function(
    profile: *const sampan_profile,
    index: usize,
    function: *mut sampan_function,
) -> sampan_status {
    call!(handle(profile), result(function) => {
        function.fill(*profile.functions().get(index).ok_or(Failure::END)?)
    })
}

/// One of the distinct stacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_profile_get_stack(
    profile: *const sampan_profile,
    index: usize,
    stack: *mut sampan_stack,
) -> sampan_status {
    call!(handle(profile), result(stack) => {
        let &(id, cost) = profile.stacks().get(index).ok_or(Failure::END)?;
        let found = profile.profile.stack(id).ok_or(Failure::END)?;
        stack.fill(result!(sampan_stack {
            id,
            samples: cost.samples(),
            period: cost.period(),
            thread_name: profile.strings.of(found.thread().name()),
            process_name: profile.strings.of(found.thread().process()),
            label: profile.strings.of(found.label().unwrap_or_default()),
            pid: signed(found.thread().pid()),
            tid: signed(found.thread().tid()),
            quality: quality(found.quality()),
            state: state(found.state()),
            core_type: profile.strings.of(found.core_type().unwrap_or_default()),
        }))
    })
}

/// A sample of any event, in order of time. Needs the option `keep_samples`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_profile_get_sample(
    profile: *const sampan_profile,
    index: usize,
    sample: *mut sampan_sample,
) -> sampan_status {
    call!(handle(profile), result(sample) => {
        if profile.profile.samples().is_none() {
            return Err(Failure::invalid("the profile has no single samples; set `keep_samples`"));
        }
        let found = profile.profile.sample(index).ok_or(Failure::END)?;
        let (stack, thread) = (found.stack(), found.stack().thread());
        sample.fill(result!(sampan_sample {
            stack_id: stack.id(),
            time_ns: found.time(),
            period: found.period(),
            event: profile.strings.of(found.event().name()),
            thread_name: profile.strings.of(thread.name()),
            pid: signed(thread.pid()),
            tid: signed(thread.tid()),
            cpu: found.cpu().map_or(-1, signed),
            state: state(stack.state()),
            core_type: profile.strings.of(stack.core_type().unwrap_or_default()),
        }))
    })
}

/// A frame of the stack with this id.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_profile_get_frame(
    profile: *const sampan_profile,
    stack_id: usize,
    depth: usize,
    frame: *mut sampan_frame,
) -> sampan_status {
    call!(handle(profile), result(frame) => {
        let frames = || Some(profile.profile.stack(stack_id)?.frames());
        frame.fill(profile.last_stack.frame(stack_id, depth, &profile.strings, frames)?)
    })
}

/// A sentence that a reader should know before trusting the profile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_profile_get_warning(
    profile: *const sampan_profile,
    index: usize,
    warning: *mut *const c_char,
) -> sampan_status {
    call!(handle(profile), place(warning) => {
        warning.set(profile.strings.at(&profile.profile.facts().warnings, index)?)
    })
}

/// Frees the profile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_profile_free(profile: *mut sampan_profile) -> sampan_status {
    free!(profile)
}
