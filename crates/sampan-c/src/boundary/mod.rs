//! What every call shares: checked arguments, size-tagged structs, strings and locks.

pub(crate) mod arguments;
mod failure;
mod sharing;
mod strings;
mod tagged;

pub(crate) use arguments::{items, optional_path, optional_text, texts};
pub(crate) use failure::{Failure, Outcome, guard, last_message, last_number};
pub(crate) use sharing::{Running, lock, patience, receive};
pub(crate) use strings::Strings;
pub(crate) use tagged::{Tagged, read_tagged, read_tagged_array};

/// The body of an exported function: checks the arguments, runs `$body`, and gives its status.
///
/// Each argument is named with its function in [`arguments`], and is shadowed by what that gives.
/// All are looked at before any is refused, so that a new handle is null after every failure.
macro_rules! call {
    ($($kind:ident($name:ident)),* => $body:expr) => {
        $crate::boundary::guard(|| {
            $(
                // SAFETY: the caller of the exported function promises that it is null or valid.
                let $name = unsafe { $crate::boundary::arguments::$kind($name, stringify!($name)) };
            )*
            $(let $name = $name?;)*
            $body
        })
    };
}

/// The body of a function that frees a handle.
macro_rules! free {
    ($name:ident) => {
        // SAFETY: the caller of the exported function gives up a handle of ours, or null.
        unsafe { $crate::boundary::arguments::free($name) }
    };
}

/// Marks structs as [`Tagged`].
macro_rules! tagged {
    ($($name:ident),*) => {$(
        const _: () = assert!(std::mem::offset_of!($name, size) == 0);
        // SAFETY: it starts with its size, and holds only numbers and pointers that may be null.
        unsafe impl $crate::boundary::Tagged for $name {
            const NAME: &str = stringify!($name);
        }
    )*};
}

/// A result struct, whose size is filled in when it is handed over.
macro_rules! result {
    ($name:ident { $($fields:tt)* }) => { $name { size: 0, $($fields)* } };
}
