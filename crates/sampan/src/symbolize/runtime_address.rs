//! The made-up addresses that stand for a language's frames in a call chain. See docs/file-format.md.

use sampan_runtimes::{Frame, FunctionId, LANGUAGES};

/// The highest 20 bits. No CPU has such addresses, and a chain of frame pointers that has gone astray hardly ever does.
const MARK: u64 = 0x7_e534;
const LANGUAGE_BITS: u32 = 3;
const SUBJECT_BITS: u32 = 24;
const LINE_BITS: u32 = 17;
/// The last line is left out, since a call chain holds each address plus 1.
const LAST_LINE: u32 = (1 << LINE_BITS) - 2;

/// Stands for a sampled instruction in a virtual machine's generated code, whose frames follow. Its true address says
/// no more, and a machine that keeps compiling has no end of them.
pub(crate) const GENERATED_CODE: u64 = (MARK << LANGUAGE_BITS | 7) << (SUBJECT_BITS + LINE_BITS);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RuntimeAddress {
    /// An index into [`LANGUAGES`].
    pub(crate) language: usize,
    pub(crate) frame: RuntimeFrame,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RuntimeFrame {
    /// One or more frames that could not be read.
    Unknown,
    /// The thread waits for the runtime's global lock.
    LockWait,
    /// The line is 0 if it is not known.
    Call { function: FunctionId, line: u32 },
}

impl RuntimeFrame {
    pub(crate) fn of(Frame { function, line }: Frame) -> Self {
        function.map_or(Self::Unknown, |function| Self::Call { function, line })
    }
}

impl RuntimeAddress {
    pub(crate) fn function(self) -> Option<FunctionId> {
        if let RuntimeFrame::Call { function, .. } = self.frame { Some(function) } else { None }
    }

    /// Its entry in a call chain, where it counts as a return address.
    pub(crate) fn entry(self) -> u64 {
        let (subject, line) = match self.frame {
            RuntimeFrame::Unknown => (0, 0),
            RuntimeFrame::LockWait => (1, 0),
            RuntimeFrame::Call { function, line } => {
                (function + 2, if line > LAST_LINE { 0 } else { line })
            }
        };
        let head =
            (MARK << LANGUAGE_BITS | self.language as u64) << SUBJECT_BITS | u64::from(subject);
        (head << LINE_BITS | u64::from(line)) + 1
    }

    /// The one that an entry of a call chain stands for, if any.
    #[inline]
    pub(crate) fn of_entry(entry: u64) -> Option<Self> {
        Self::at(entry.wrapping_sub(1))
    }

    /// The same for an address as it is looked up, which is the entry less 1.
    #[inline]
    pub(crate) fn at(address: u64) -> Option<Self> {
        let field = |shift: u32, bits: u32| (address >> shift) as u32 & ((1 << bits) - 1);
        let language = field(LINE_BITS + SUBJECT_BITS, LANGUAGE_BITS) as usize;
        let frame = match field(LINE_BITS, SUBJECT_BITS) {
            0 => RuntimeFrame::Unknown,
            1 => RuntimeFrame::LockWait,
            subject => RuntimeFrame::Call { function: subject - 2, line: field(0, LINE_BITS) },
        };
        (address >> 44 == MARK && language < LANGUAGES.len()).then_some(Self { language, frame })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_gives_back_its_frame_and_a_line_too_large_is_unknown() {
        let call = |line| RuntimeFrame::Call { function: (1 << 24) - 3, line };
        let through =
            |frame| RuntimeAddress::of_entry(RuntimeAddress { language: 2, frame }.entry());
        for frame in [RuntimeFrame::Unknown, RuntimeFrame::LockWait, call(0), call(LAST_LINE)] {
            assert_eq!(through(frame), Some(RuntimeAddress { language: 2, frame }));
        }
        assert_eq!(through(call(LAST_LINE + 1)).unwrap().frame, call(0));
        assert_eq!(RuntimeAddress::of_entry(0x7fff_ffff_f000), None);
    }
}
