//! The layout of each CPU's value in the scratch array, which holds all the state of a capture.
//!
//! It outlasts a tail call, unlike registers and the stack. The verifier also knows nothing of a map's contents, so it
//! takes the two sides of a branch for the same state once they meet, and does not follow every path.

use super::code::{Address, Register};
use crate::recipe::MOST_VARS;
use crate::{Var, WINDOW, items};

/// Holds the program's context throughout.
pub const CONTEXT: Register = Register::R6;
/// Points to this CPU's value throughout.
pub const SCRATCH: Register = Register::R7;

/// The bytes of `Item::STACK` that were put out since the ring was drained. User space sets it to 0.
pub const STACK_BYTES: Address = (SCRATCH, 0);
/// Not 0 while a capture is under way.
pub const BUSY: Address = (SCRATCH, 8);
/// The recipe's index in the array of programs.
pub const RECIPE: Address = (SCRATCH, 16);
/// The loop with which the next program goes on, counted from 1, or 0 to begin.
pub const RESUME: Address = (SCRATCH, 24);
/// How many more rounds that loop may take.
pub const ROUNDS_LEFT: Address = (SCRATCH, 32);
/// The bytes of [`ITEMS`] that wait to be put out.
pub const USED: Address = (SCRATCH, 40);
const VARS: i16 = 48;
/// Where the bytes of the last fetch begin.
pub const FETCHED: i16 = VARS + 8 * MOST_VARS as i16;
/// Where the words begin that hold parts of an expression.
pub const TEMPORARIES: i16 = FETCHED + WINDOW as i16;
pub const MOST_TEMPORARIES: i16 = 64;

/// A record begins with the number of the capture's records before it,
pub const SEQUENCE: Address = (SCRATCH, TEMPORARIES + 8 * MOST_TEMPORARIES);
/// and the thread's stack pointer, or 0.
pub const CAPTURED_SP: Address = (SCRATCH, SEQUENCE.1 + 8);
pub const RECORD_HEADER: usize = 16;
/// Where its items begin.
pub const ITEMS: i16 = SEQUENCE.1 + RECORD_HEADER as i16;

/// Once there are this many bytes of items, they are put out before the next copy or round.
pub const FULL: i32 = 16 << 10;
/// A length in a record has 16 bits. Masking with this tells the verifier so.
pub const LENGTH_MASK: i32 = 0xffff;
/// The whole, as far as the verifier must assume that a copy and its padding reach. CPUs share no cache line.
pub const SIZE: usize =
    (ITEMS as usize + (FULL + LENGTH_MASK) as usize + items::HEADER + 8).next_multiple_of(128);

pub fn var(var: Var) -> Address {
    (SCRATCH, VARS + 8 * i16::from(var.0))
}
