//! The tasks of asyncio that are not running, each with its chain of awaited coroutines.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};
use sampan_capture::{Item, MOST_COPIED};

use super::code::{FILE, FIRST_LINE, LINE_TABLE, LINE_TABLE_HEAD, NAME};
use super::objects::{MOST_ENTRIES, Objects};
use super::recipe::TAG_BITS;
use crate::Task;
use crate::frames::{END, FRAME, MOST_FRAMES, PART};

/// The types that have a frame. They share the layout of `PyGenObject`.
const GENERATORS: &[&str] = &["coroutine", "generator", "async_generator"];
/// The awaitables that only wrap another, which is their first field.
const WRAPPERS: &[&str] =
    &["async_generator_asend", "async_generator_athrow", "coroutine_wrapper", "anext_awaitable"];
/// Where `task_node` lies in `TaskObj`, from the end of its header.
const TASK_NODE: u64 = 136;
const LARGEST_TASK: u64 = 512;
const MOST_BASES: usize = 32;
/// The opcode of 3.9 and 3.10.
const YIELD_FROM: u64 = 72;

pub fn suspended(objects: &mut Objects, runtime: u64, salt: u64) -> Vec<Task> {
    let (mut tasks, mut seen) = (Vec::new(), FxHashSet::default());
    for interpreter in objects.interpreters(runtime) {
        let mut all = registered(objects, interpreter).unwrap_or_default();
        all.extend(linked(objects, interpreter));
        all.retain(|&task| seen.insert(task));
        tasks.extend(all.into_iter().filter_map(|task| read_task(objects, task, salt)));
    }
    tasks
}

/// The tasks in asyncio's weak set.
fn registered(objects: &mut Objects, interpreter: u64) -> Option<Vec<u64>> {
    let module = objects.module(interpreter, "asyncio.tasks")?;
    let name = if objects.layout.minor < 12 { "_all_tasks" } else { "_scheduled_tasks" };
    let set = objects.lookup(module, name)?;
    objects.weak_set(set)
}

/// From 3.14 the tasks that are written in C are in a circular list of the thread that made them.
fn linked(objects: &mut Objects, interpreter: u64) -> Vec<u64> {
    let (head, node) = (objects.layout.thread.tasks, objects.layout.header + TASK_NODE);
    let states = if head == 0 { Vec::new() } else { objects.thread_states(interpreter) };
    let nodes = |state: u64| objects.list(Some(state.wrapping_add(head)), 0, MOST_ENTRIES as usize);
    let lists = states.into_iter().map(nodes);
    lists.flat_map(|list| list.into_iter().skip(1).map(|it| it.wrapping_sub(node))).collect()
}

fn read_task(objects: &mut Objects, task: u64, salt: u64) -> Option<Task> {
    let (coroutine, name) = native_fields(objects, task).or_else(|| {
        let name = objects.attribute(task, "_name")?;
        Some((objects.attribute(task, "_coro")?, objects.string(name)?))
    })?;
    let (mut frames, mut seen, mut awaited) = (Vec::new(), FxHashSet::default(), Some(coroutine));
    while let Some(object) =
        awaited.filter(|&it| seen.len() < MOST_FRAMES as usize && seen.insert(it))
    {
        awaited = if objects.is_a(object, GENERATORS) {
            let frame = suspended_frame(objects, object)?;
            frames.push((frame.code, frame.position));
            frame.awaited
        } else {
            objects
                .is_a(object, WRAPPERS)
                .then(|| objects.pointer(object, objects.layout.header))
                .flatten()
        };
    }
    let mut capture = Vec::new();
    for &(code, position) in frames.iter().rev() {
        let key = write_parts(objects, code, salt, &mut capture).unwrap_or(0);
        Item { tag: FRAME, first: key, second: position, bytes: &[] }.write(&mut capture);
    }
    Item { tag: END, first: 0, second: 0, bytes: &[] }.write(&mut capture);
    (!frames.is_empty()).then_some(Task { name, capture })
}

/// `task_coro` and `task_name` of a `TaskObj`. Patch releases have moved them, but they are always neighbours, and no
/// later field is a coroutine.
fn native_fields(objects: &mut Objects, task: u64) -> Option<(u64, String)> {
    let (layout, kind) = (objects.layout, objects.type_of(task));
    let bases = objects.list(kind, layout.tp_base(), MOST_BASES);
    let native = bases.into_iter().find(|&base| objects.is_called(base, "_asyncio.Task"))?;
    let size = objects.field(native, layout.tp_basicsize(), 8)?.min(LARGEST_TASK);
    (layout.header / 8..size / 8).rev().find_map(|word| {
        let coroutine =
            objects.pointer(task, word * 8).filter(|&it| objects.is_a(it, GENERATORS))?;
        let name = objects.pointer(task, word * 8 + 8)?;
        // From 3.12 a task that was given no name has only its number.
        let name =
            objects.string(name).or_else(|| Some(format!("Task-{}", objects.unsigned(name)?)));
        Some((coroutine, name?))
    })
}

struct Suspended {
    code: u64,
    position: u64,
    awaited: Option<u64>,
}

/// The frame of a generator, unless it is running or has ended.
fn suspended_frame(objects: &mut Objects, generator: u64) -> Option<Suspended> {
    if objects.layout.minor < 11 {
        return suspended_frame_object(objects, generator);
    }
    let (layout, fields) = (objects.layout, &objects.layout.frame);
    // `gi_iframe`, and before it `gi_frame_state`.
    let frame = generator.wrapping_add(layout.header + if layout.minor == 11 { 64 } else { 56 });
    let state = (objects.field(frame.wrapping_sub(5), 0, 1)? as u8).cast_signed();
    let code = objects.pointer(frame, fields.code)? & !TAG_BITS;
    let instruction = objects.pointer(frame, fields.instruction)?;
    let (is_suspended, is_delegating) = match layout.minor {
        // The argument of the RESUME that comes next tells a `yield from` or an `await` from a `yield`.
        11 | 12 => (state < 0, state == -1 && objects.field(instruction, 3, 1)? & 3 >= 2),
        13 | 14 => (state < 0, state == -1),
        _ => (matches!(state, 0..=3), state >= 2),
    };
    let bytecode = match fields.tlbc_index {
        0 => code.wrapping_add(layout.code.size),
        index => {
            let (copies, index) =
                (objects.pointer(code, layout.code.tlbc)?, objects.field(frame, index, 4)?);
            objects.pointer(copies, 8 + index * 8)?
        }
    };
    let top = match layout.minor {
        ..14 => {
            frame.wrapping_add(fields.localsplus + objects.field(frame, fields.stack_top, 4)? * 8)
        }
        _ => objects.field(frame, fields.stack_top, 8)?,
    };
    // From 3.15 an index lies above the iterator.
    let slot = top.wrapping_sub(if layout.minor < 15 { 8 } else { 16 });
    let awaited = is_delegating.then(|| Some(objects.pointer(slot, 0)? & !TAG_BITS)).flatten();
    // From 3.13 a suspended frame points to the instruction after the one that it ran last.
    let position = (instruction.wrapping_sub(bytecode) / 2) + u64::from(layout.minor < 13);
    is_suspended.then_some(Suspended { code, position, awaited })
}

/// The same for 3.9 and 3.10.
fn suspended_frame_object(objects: &mut Objects, generator: u64) -> Option<Suspended> {
    const F_VALUESTACK: u64 = 64;
    const F_STATE: u64 = 108;
    const GI_RUNNING: u64 = 24;
    const CO_CODE: u64 = 48;
    let (layout, fields) = (objects.layout, &objects.layout.frame);
    let frame = objects.pointer(generator, layout.header)?;
    let code = objects.pointer(frame, fields.code)?;
    let last = objects.field(frame, fields.instruction, 4)? as u32;
    let (position, top) = if layout.minor == 9 {
        objects.field(generator, GI_RUNNING, 1).filter(|&is_running| is_running == 0)?;
        (last.wrapping_add(2) / 2, objects.pointer(frame, fields.stack_top)?)
    } else {
        objects.field(frame, F_STATE, 1).filter(|&state| (state as u8).cast_signed() < 0)?;
        let depth = objects.field(frame, fields.stack_top, 4)?;
        (last.wrapping_add(1), objects.pointer(frame, F_VALUESTACK)?.wrapping_add(depth * 8))
    };
    let (bytecode, position) = (objects.pointer(code, CO_CODE)?, u64::from(position));
    let next = objects.field(bytecode, layout.bytes_data() + position * 2, 1)?;
    let awaited = (next == YIELD_FROM).then(|| objects.pointer(top.wrapping_sub(8), 0)).flatten();
    Some(Suspended { code, position, awaited })
}

/// Writes the parts of a code object as the recipe does, and gives a key for them.
fn write_parts(objects: &mut Objects, code: u64, salt: u64, capture: &mut Vec<u8>) -> Option<u64> {
    let (layout, fields) = (objects.layout, &objects.layout.code);
    objects.is_a(code, &["code"]).then_some(())?;
    let mut parts: [Vec<u8>; LINE_TABLE + 1] = Default::default();
    parts[FIRST_LINE] = objects.bytes(code, fields.first_line, 4)?;
    for (part, field) in [(NAME, fields.name), (FILE, fields.filename)] {
        let string = objects.pointer(code, field)?;
        [parts[part], parts[part + 1]] = objects.string_parts(string)?;
    }
    let table = objects.pointer(code, fields.line_table)?;
    let len = objects.field(table, layout.header, 8)?.saturating_add(LINE_TABLE_HEAD);
    parts[LINE_TABLE] = objects.bytes(table, layout.header, len.min(MOST_COPIED))?;
    for (index, bytes) in parts.iter().enumerate() {
        Item { tag: PART, first: 0, second: index as u64, bytes }.write(capture);
    }
    Some(FxBuildHasher.hash_one((salt, code, &parts)).max(1))
}
