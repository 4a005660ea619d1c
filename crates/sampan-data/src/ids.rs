//! The numbers that identify processes, threads, CPUs and binaries.

use std::fmt;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u32);

        impl $name {
            /// The kernel's -1: not known, or not any one in particular.
            pub const NONE: Self = Self(u32::MAX);

            /// Wraps a number.
            pub const fn new(number: u32) -> Self {
                Self(number)
            }

            /// The number.
            pub const fn get(self) -> u32 {
                self.0
            }
        }

        impl From<u32> for $name {
            fn from(number: u32) -> Self {
                Self(number)
            }
        }

        impl From<$name> for u32 {
            fn from(id: $name) -> Self {
                id.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.cast_signed().fmt(f)
            }
        }
    };
}

number! {
    /// A process id.
    Pid
}
number! {
    /// A thread id.
    Tid
}
number! {
    /// The number of a logical CPU.
    Cpu
}

impl Pid {
    /// The id of the process's first thread.
    pub const fn main_thread(self) -> Tid {
        Tid(self.0)
    }
}

/// The hash that a linker gives a binary. It prints as hexadecimal.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BuildId {
    bytes: [u8; Self::MAX_LEN],
    len: u8,
}

impl BuildId {
    /// The most bytes that the kernel and perf.data keep.
    pub(crate) const MAX_LEN: usize = 20;

    /// Takes the first 20 bytes, as perf does.
    pub fn new(id: &[u8]) -> Self {
        let len = id.len().min(Self::MAX_LEN);
        let mut bytes = [0; Self::MAX_LEN];
        bytes[..len].copy_from_slice(&id[..len]);
        Self { bytes, len: len as u8 }
    }

    /// The id's bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }

    /// Whether both name one binary. Older recordings pad short ids with zeros, which `==` would
    /// count as a difference.
    #[doc(hidden)]
    pub fn matches(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_bytes().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BuildId({self})")
    }
}
