//! What every thread of a process is doing right now.

#![allow(dead_code)]

pub(crate) mod sleeping;
