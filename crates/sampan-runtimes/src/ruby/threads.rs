//! Finds a thread among those of all Ractors, and the names of them all.
//!
//! The offsets of the two lists in `rb_ractor_t` differ between builds. But the main thread and the main Ractor are
//! the first in theirs, also after `fork()`, so the nodes that are linked to them show where the lists are.

use sampan_capture::input::{BIAS, INNER_TID, SALT, THREAD_POINTER, TID};
use sampan_capture::table::THREAD_STATES;
use sampan_capture::{Block, Expr, Memory, Recipe, Var};

use super::binary::Addresses;
use super::layout::{Layout, context, thread, vm};
use super::objects::{field, read_string, word};
use crate::ThreadName;
use crate::frames::{END, is_own_thread};

const MOST_THREADS: u32 = 4096;
/// An `rb_ractor_t` is smaller.
const RACTOR_SIZE: u64 = 1024;
/// As much of an `rb_thread_t` as the search needs.
const THREAD_HEAD: u64 = 96;

/// Adds the search for the sampled thread, and gives the variable for the execution context of its current fiber.
///
/// That stays 0 if there is none. `END` has then been put out if the thread is surely not one of Ruby's.
pub fn find_context(recipe: &mut Recipe, layout: &Layout, addresses: &Addresses) -> Var {
    let [found, the_vm, ractor, node, link_offset, threads_offset, ids] = recipe.vars();
    let (slot, owner) = (THREAD_STATES.slot_of(TID), TID ^ SALT);
    // Takes the fetched thread if it is the sampled one. A thread that has ended has no VM stack.
    let take_if_own = |block: &mut Block| {
        let holder = if layout.is_3_1() { node.into() } else { field(thread::NATIVE_THREAD) };
        block.set(ids, holder + layout.pthread);
        block.either(
            THREAD_POINTER,
            |block| block.set(found, is_own_thread(word(ids))),
            |block| {
                block.set(found, Expr::load(ids + 8, 4).equals(INNER_TID) & INNER_TID.differs(0))
            },
        );
        block.when(found, |block| {
            let candidate = field(layout.thread_context);
            let is_alive = word(candidate.clone() + context::VM_STACK).differs(0);
            block.set(found, candidate * (is_alive & field(thread::VM).equals(the_vm)));
        });
    };

    recipe.once(|block| {
        block.set(the_vm, word(BIAS + addresses.vm));
        block.when(the_vm.equals(0), |block| {
            block.emit(END, 0, 0);
            block.leave();
        });
        block.when(Expr::table(slot.clone()).equals(owner.clone()), |block| {
            block.set(node, Expr::table(slot.clone() + 1));
            block.fetch(node, THREAD_HEAD);
            // Up to 3.2 a new thread may inherit the pthread of one that has left the list.
            block.when(word(field(thread::NEXT) + thread::PREVIOUS).equals(node), take_if_own);
            block.leave_if(found);
        });
        block.fetch(the_vm, vm::MAIN_THREAD + 8);
        block.set(node, field(vm::MAIN_THREAD));
        block.set(link_offset, field(vm::RACTORS) - field(vm::MAIN_RACTOR));
        block.set(threads_offset, word(node + thread::PREVIOUS) - field(vm::MAIN_RACTOR));
        let is_sound = (link_offset | threads_offset).below(RACTOR_SIZE);
        block.set(ractor, field(vm::MAIN_RACTOR) * is_sound);
    });

    recipe.repeat(MOST_THREADS, |block| {
        block.leave_if(ractor.equals(0));
        let next_ractor = |block: &mut Block| {
            block.set(node, word(ractor + link_offset));
            block.when(node.equals(the_vm + vm::RACTORS), |block| {
                // Some versions do not renew `tid` after fork(), so a search by that proves nothing.
                block.when(THREAD_POINTER, |block| block.emit(END, 0, 0));
                block.leave();
            });
            block.leave_if(node.equals(0));
            block.set(ractor, node - link_offset);
            block.set(node, word(ractor + threads_offset));
        };
        block.either(node.equals(ractor + threads_offset), next_ractor, |block| {
            block.fetch(node, THREAD_HEAD);
            // Other threads run meanwhile, and may have freed this one.
            block.leave_if(
                field(thread::RACTOR).differs(ractor) | field(thread::VM).differs(the_vm),
            );
            take_if_own(block);
            block.when(found, |block| {
                block.set_table(slot.clone(), owner.clone());
                block.set_table(slot.clone() + 1, node);
                block.leave();
            });
            block.set(node, field(thread::NEXT));
        });
    });
    found
}

/// Adds each `Thread#name` to `names`, until the lists end or make no sense.
pub fn list_names(
    layout: &Layout,
    memory: &mut dyn Memory,
    vm_pointer: u64,
    names: &mut Vec<ThreadName>,
) -> Option<()> {
    let the_vm = memory.pointer(vm_pointer, 0)?;
    let main_thread = memory.pointer(the_vm, vm::MAIN_THREAD)?;
    let (mut ractor, mut node) = (memory.pointer(the_vm, vm::MAIN_RACTOR)?, main_thread);
    let link_offset = memory.pointer(the_vm, vm::RACTORS)?.wrapping_sub(ractor);
    let threads_offset = memory.pointer(node, thread::PREVIOUS)?.wrapping_sub(ractor);
    for _ in 0..MOST_THREADS {
        if node == ractor.wrapping_add(threads_offset) {
            let end = the_vm.wrapping_add(vm::RACTORS);
            let link = memory.pointer(ractor, link_offset).filter(|&link| link != end)?;
            ractor = link.wrapping_sub(link_offset);
            node = memory.pointer(ractor, threads_offset)?;
            continue;
        }
        memory.pointer(node, thread::RACTOR).filter(|&it| it == ractor)?;
        if node != main_thread {
            names.extend(name_of(layout, memory, node));
        }
        node = memory.pointer(node, thread::NEXT)?;
    }
    None
}

fn name_of(layout: &Layout, memory: &mut dyn Memory, thread: u64) -> Option<ThreadName> {
    let mut holder = thread;
    if !layout.is_3_1() {
        holder = memory.pointer(thread, thread::NATIVE_THREAD)?;
    }
    if layout.version >= (3, 3) {
        // With M:N scheduling, only a pthread that was made for a thread belongs to it for good.
        memory.pointer(holder, thread::NATIVE_RUNNING_THREAD).filter(|&it| it == thread)?;
    }
    let name = layout.thread_name.clone().step_by(8).find_map(|offset| {
        let string = memory.pointer(thread, offset)?;
        read_string(layout, memory, string)
    })?;
    let inner_tid = memory.integer(holder.wrapping_add(layout.pthread + 8), 4)?;
    Some(ThreadName { pthread: memory.pointer(holder, layout.pthread)?, inner_tid, name })
}
