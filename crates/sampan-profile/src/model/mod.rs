//! What a profile is made of, and how it is built.

pub(crate) mod builder;
pub(crate) mod catalog;
pub(crate) mod cost;
pub(crate) mod duplicate_names;
pub(crate) mod event_name;
pub(crate) mod facts;
pub(crate) mod frame_view;
mod hiding;
pub(crate) mod hybrid_events;
pub(crate) mod interner;
mod jit_advice;
pub(crate) mod multiplexing;
pub(crate) mod profile;
pub(crate) mod samples;
pub(crate) mod stack;
pub(crate) mod trie;
mod unsampled;
