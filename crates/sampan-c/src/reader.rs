//! Reading a recording, into a profile or record by record.

use std::ffi::c_char;
use std::sync::Mutex;

use sampan::profile::FrameView;
use sampan::records::{Entry, FieldValue, Location, Record};
use sampan::{ProfileReader, RecordReader};

use crate::boundary::{Failure, Outcome, Strings, lock, optional_path};
use crate::frames::sampan_frame;
use crate::profile::sampan_profile;
use crate::records::{describe, describe_branch, sampan_branch, sampan_record};
use crate::status::*;

/// Which frames to show of a program in an interpreted language: one of `SAMPAN_FRAMES_*`.
pub type sampan_frame_view = u32;

/// The language's frames and the native ones, without those of the interpreter's own dispatch.
pub const SAMPAN_FRAMES_MIXED: sampan_frame_view = 0;
/// Every frame.
pub const SAMPAN_FRAMES_ALL: sampan_frame_view = 1;
/// Only native frames.
pub const SAMPAN_FRAMES_NATIVE: sampan_frame_view = 2;
/// Only the language's frames. In a profile, a stack that has none is "[native code]".
pub const SAMPAN_FRAMES_RUNTIME: sampan_frame_view = 3;

/// How to read a recording.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_read_options {
    pub size: usize,
    /// Looks for binaries under this folder, which stands for the root of the recorded machine.
    pub symfs: *const c_char,
    /// Keeps each sample in a profile, for `sampan_profile_get_sample` and for timelines.
    pub keep_samples: sampan_bool,
    /// Whether a sample with its group's counts becomes a sample of each member. The default is yes.
    pub split_groups: sampan_choice,
    /// In perf's files, guesses the callers beyond a copy of the stack. A frame "[inferred]" shows where.
    pub infer_stacks: sampan_bool,
    /// Must be 0.
    pub reserved: u32,
    /// Which frames to show of a program in an interpreted language.
    pub frames: sampan_frame_view,
    /// Must be 0.
    pub reserved2: u32,
}

/// What a tracepoint's field holds: one of `SAMPAN_FIELD_*`.
pub type sampan_field_kind = u32;

/// `data` is an array or a structure.
pub const SAMPAN_FIELD_BYTES: sampan_field_kind = 0;
/// `data` is a string.
pub const SAMPAN_FIELD_TEXT: sampan_field_kind = 1;
/// `number` is unsigned, or a pointer.
pub const SAMPAN_FIELD_UNSIGNED: sampan_field_kind = 2;
/// `number` has the bits of an `int64_t`.
pub const SAMPAN_FIELD_SIGNED: sampan_field_kind = 3;

/// A field of a tracepoint's sample.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_field {
    pub size: usize,
    pub name: *const c_char,
    pub number: u64,
    /// `length` bytes and a zero. They live until the reader's next record.
    pub data: *const c_char,
    pub length: u32,
    pub kind: sampan_field_kind,
}

tagged!(sampan_read_options, sampan_field);

/// Gives a recording's records in order of time, with stacks unwound and addresses named.
pub struct sampan_reader {
    reader: Mutex<RecordReader>,
    current: Mutex<Current>,
    strings: Strings,
}

/// The record that was given last.
#[derive(Default)]
struct Current {
    record: Option<Record>,
    /// For each frame, its location and which of the functions there it is.
    frames: Vec<(Location, usize)>,
    branches: Vec<[Location; 2]>,
    fields: Vec<Field>,
}

struct Field {
    name: String,
    kind: sampan_field_kind,
    number: u64,
    terminated: Vec<u8>,
}

impl Current {
    fn of(entry: Entry<'_>) -> Self {
        let frames = entry.stack().iter().flat_map(|location| {
            (0..location.frames().len().max(1)).map(|outward| (location.clone(), outward))
        });
        let fields = entry.fields().map(|(name, value)| {
            let (kind, bytes) = match value {
                FieldValue::Signed(_) => (SAMPAN_FIELD_SIGNED, &[][..]),
                FieldValue::Unsigned(_) => (SAMPAN_FIELD_UNSIGNED, &[][..]),
                FieldValue::Text(text) => (SAMPAN_FIELD_TEXT, text),
                FieldValue::Bytes(bytes) => (SAMPAN_FIELD_BYTES, bytes),
                _ => (SAMPAN_FIELD_BYTES, &[][..]),
            };
            let (number, terminated) = (value.as_u64().unwrap_or(0), [bytes, &[0]].concat());
            Field { name: name.into(), kind, number, terminated }
        });
        Self {
            record: Some(entry.record().clone()),
            frames: frames.collect(),
            branches: entry.branches().map(|(_, from, to)| [from.clone(), to.clone()]).collect(),
            fields: fields.collect(),
        }
    }
}

impl From<RecordReader> for sampan_reader {
    fn from(reader: RecordReader) -> Self {
        Self { reader: Mutex::new(reader), current: Mutex::default(), strings: Strings::default() }
    }
}

/// # Safety
///
/// The pointer in `options` is null or valid.
unsafe fn configure(options: &sampan_read_options) -> Outcome<ProfileReader> {
    reserved(options.reserved | options.reserved2)?;
    let frames = match options.frames {
        SAMPAN_FRAMES_MIXED => FrameView::Mixed,
        SAMPAN_FRAMES_ALL => FrameView::All,
        SAMPAN_FRAMES_NATIVE => FrameView::Native,
        SAMPAN_FRAMES_RUNTIME => FrameView::Runtime,
        other => return Err(unknown("frames", other)),
    };
    // SAFETY: as the caller promises.
    let symfs = unsafe { optional_path(options.symfs) };
    Ok(ProfileReader::new()
        .maybe(symfs, ProfileReader::symfs)
        .maybe(choice(options.split_groups, "split_groups")?, ProfileReader::split_groups)
        .frames(frames)
        .infer_stacks(options.infer_stacks != 0)
        .keep_samples(options.keep_samples != 0))
}

/// Reads a perf.data of sampan's, perf's or simpleperf's, or folded stacks, into a profile.
/// A file that is cut short gives what it holds, and a warning.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_profile_open(
    path: *const c_char,
    profile: *mut *mut sampan_profile,
) -> sampan_status {
    call!(path(path), new(profile) => profile.give(sampan::open(path)?.into()))
}

/// The same, as the options say.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_profile_open_with(
    path: *const c_char,
    options: *const sampan_read_options,
    profile: *mut *mut sampan_profile,
) -> sampan_status {
    call!(path(path), options(options), new(profile) => {
        // SAFETY: the caller promises that its pointer is null or valid.
        profile.give(unsafe { configure(&options) }?.open(path)?.into())
    })
}

/// Opens a perf.data to read its records one by one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_reader_open(
    path: *const c_char,
    reader: *mut *mut sampan_reader,
) -> sampan_status {
    call!(path(path), new(reader) => reader.give(ProfileReader::new().open_records(path)?.into()))
}

/// The same, as the options say.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_reader_open_with(
    path: *const c_char,
    options: *const sampan_read_options,
    reader: *mut *mut sampan_reader,
) -> sampan_status {
    call!(path(path), options(options), new(reader) => {
        // SAFETY: the caller promises that its pointer is null or valid.
        reader.give(unsafe { configure(&options) }?.open_records(path)?.into())
    })
}

/// The next record, or `SAMPAN_END`. The reader's frames, branches and fields are then this record's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_reader_next(
    reader: *mut sampan_reader,
    record: *mut sampan_record,
) -> sampan_status {
    call!(handle(reader), result(record) => {
        let (mut records, mut current) = (lock(&reader.reader)?, lock(&reader.current)?);
        *current = Current::default();
        let entry = records.next_entry()?.ok_or(Failure::END)?;
        *current = Current::of(entry);
        let next = describe(current.record.as_ref().ok_or(Failure::END)?, &reader.strings);
        let name = entry.thread_name().map_or(next.name, |name| reader.strings.of(&*name));
        record.fill(sampan_record { name, ..next })
    })
}

/// A frame of the current sample.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_reader_get_frame(
    reader: *const sampan_reader,
    depth: usize,
    frame: *mut sampan_frame,
) -> sampan_status {
    call!(handle(reader), result(frame) => {
        let current = lock(&reader.current)?;
        let (location, outward) = current.frames.get(depth).ok_or(Failure::END)?;
        frame.fill(sampan_frame::in_location(location, *outward, &reader.strings))
    })
}

/// A branch of the current sample.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_reader_get_branch(
    reader: *const sampan_reader,
    index: usize,
    branch: *mut sampan_branch,
) -> sampan_status {
    call!(handle(reader), result(branch) => {
        let current = lock(&reader.current)?;
        branch.fill(describe_branch(current.record.as_ref().ok_or(Failure::END)?, index)?)
    })
}

/// The functions that hold the two ends of a branch of the current sample.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_reader_get_branch_ends(
    reader: *const sampan_reader,
    index: usize,
    from: *mut sampan_frame,
    to: *mut sampan_frame,
) -> sampan_status {
    call!(handle(reader), result(from), result(to) => {
        let current = lock(&reader.current)?;
        let [start, end] = current.branches.get(index).ok_or(Failure::END)?.each_ref().map(|end| {
            sampan_frame::in_location(end, end.frames().len().saturating_sub(1), &reader.strings)
        });
        from.fill(start).and(to.fill(end))
    })
}

/// A field of the current sample, if it is a tracepoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_reader_get_field(
    reader: *const sampan_reader,
    index: usize,
    field: *mut sampan_field,
) -> sampan_status {
    call!(handle(reader), result(field) => {
        let current = lock(&reader.current)?;
        let found = current.fields.get(index).ok_or(Failure::END)?;
        field.fill(result!(sampan_field {
            name: reader.strings.of(&found.name),
            number: found.number,
            data: found.terminated.as_ptr().cast(),
            length: found.terminated.len() as u32 - 1,
            kind: found.kind,
        }))
    })
}

/// The name of one of the recording's events.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_reader_get_event(
    reader: *const sampan_reader,
    index: usize,
    name: *mut *const c_char,
) -> sampan_status {
    call!(handle(reader), place(name) => {
        name.set(reader.strings.of(lock(&reader.reader)?.events().nth(index).ok_or(Failure::END)?))
    })
}

/// A sentence on damage, or on why code has no names. They are complete at the end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_reader_get_warning(
    reader: *const sampan_reader,
    index: usize,
    warning: *mut *const c_char,
) -> sampan_status {
    call!(handle(reader), place(warning) => {
        warning.set(reader.strings.at(&lock(&reader.reader)?.warnings(), index)?)
    })
}

/// Closes the reader.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_reader_free(reader: *mut sampan_reader) -> sampan_status {
    free!(reader)
}
