//! The offsets of the fields that we read, under CPython's own names. Both architectures have the same.
//!
//! Up to 3.12 they are tables, which the first and the latest release of each version agree with. From 3.13 they come
//! from `_Py_DebugOffsets`. A field that a version lacks is 0.

use sampan_capture::WINDOW;

use super::integer_at;

/// What `_Py_DebugOffsets`, and so `_PyRuntime`, begins with.
pub const DEBUG_COOKIE: u64 = u64::from_le_bytes(*b"xdebugpy");
/// No version's `_Py_DebugOffsets` is longer.
pub const DEBUG_OFFSETS_LEN: u64 = 1024;
/// No structure is larger.
const LARGEST_OFFSET: u64 = 1 << 24;

/// One build's layout.
#[derive(Default)]
pub struct Layout {
    /// 11 for Python 3.11.
    pub minor: u8,
    pub is_free_threaded: bool,
    /// `sizeof(PyObject)`. `ob_type` is its last word, and the `ob_size` of a `PyVarObject` follows it.
    pub header: u64,
    /// `interpreters.head` in `_PyRuntimeState`.
    pub interpreters: u64,
    /// `ht_cached_keys` in `PyHeapTypeObject`.
    pub cached_keys: u64,
    pub interpreter: Interpreter,
    pub thread: ThreadState,
    pub frame: Frame,
    pub code: Code,
}

/// `PyInterpreterState`.
#[derive(Default)]
pub struct Interpreter {
    pub id: u64,
    pub next: u64,
    pub threads: u64,
    pub modules: u64,
}

/// `PyThreadState`.
#[derive(Default)]
pub struct ThreadState {
    /// `frame` up to 3.10, and `current_frame` from 3.13. In between, it is that field of `_PyCFrame`.
    pub frame: u64,
    pub cframe: u64,
    /// `previous` in `_PyCFrame`.
    pub cframe_previous: u64,
    pub root_cframe: u64,
    pub base_frame: u64,
    pub thread_id: u64,
    pub native_thread_id: u64,
    /// `datastack_limit` follows it.
    pub datastack_top: u64,
    /// `asyncio_tasks_head` in `_PyThreadStateImpl`.
    pub tasks: u64,
}

impl ThreadState {
    pub const PREV: u64 = 0;
    pub const NEXT: u64 = 8;
    pub const INTERP: u64 = 16;

    /// How much of it tells whose it is, and whether it has frames.
    pub fn len(&self) -> u64 {
        self.thread_id.max(self.native_thread_id) + 8
    }
}

/// `PyFrameObject` up to 3.10, and then `_PyInterpreterFrame`.
#[derive(Default)]
pub struct Frame {
    pub previous: u64,
    pub code: u64,
    /// `f_lasti`, `prev_instr` or `instr_ptr`.
    pub instruction: u64,
    pub is_entry: u64,
    pub owner: u64,
    pub tlbc_index: u64,
    /// `f_stacktop`, `f_stackdepth`, `stacktop` or `stackpointer`.
    pub stack_top: u64,
    pub localsplus: u64,
}

impl Frame {
    /// How much of it the recipe reads.
    pub fn len(&self) -> u64 {
        (self.instruction + 8).max(self.owner + 1)
    }
}

/// `PyCodeObject`.
#[derive(Default)]
pub struct Code {
    /// Its `tp_basicsize`. From 3.11 the bytecode begins there.
    pub size: u64,
    pub flags: u64,
    pub first_line: u64,
    pub version: u64,
    pub filename: u64,
    /// `co_name` up to 3.10, and then `co_qualname`.
    pub name: u64,
    /// `co_lnotab` or `co_linetable`.
    pub line_table: u64,
    pub first_traceable: u64,
    pub tlbc: u64,
}

impl Layout {
    /// That of 3.9 to 3.12.
    pub fn of_table(minor: u8) -> Option<Self> {
        let mut it = Self { minor, header: 16, ..Self::default() };
        let Self { interpreters, cached_keys, interpreter, thread, frame, code, .. } = &mut it;
        match minor {
            9 | 10 => {
                *interpreters = 32;
                (interpreter.threads, interpreter.modules) = (8, 856);
                (thread.frame, thread.thread_id) = (24, 176);
                (frame.previous, frame.code) = (24, 32);
                (code.size, code.flags, code.first_line) = (176, 36, 40);
                (code.filename, code.name, code.line_table) = (104, 112, 120);
            }
            11 | 12 => {
                *interpreters = 40;
                thread.cframe = 56;
                (frame.instruction, frame.stack_top, frame.localsplus) = (56, 64, 72);
                (code.filename, code.name, code.line_table) = (112, 128, 136);
            }
            _ => return None,
        }
        match minor {
            9 => (frame.instruction, frame.stack_top) = (104, 72),
            10 => {
                (thread.cframe, thread.cframe_previous, thread.root_cframe) = (48, 8, 264);
                (frame.instruction, frame.stack_top) = (96, 80);
            }
            11 => {
                *cached_keys = 872;
                (interpreter.threads, interpreter.modules) = (16, 888);
                (thread.frame, thread.cframe_previous, thread.root_cframe) = (8, 16, 336);
                (thread.thread_id, thread.native_thread_id, thread.datastack_top) = (152, 160, 304);
                (frame.code, frame.previous, frame.is_entry, frame.owner) = (32, 48, 68, 69);
                (code.size, code.first_line, code.first_traceable) = (184, 72, 168);
            }
            _ => {
                *cached_keys = 880;
                (interpreter.id, interpreter.threads, interpreter.modules) = (8, 72, 944);
                (thread.frame, thread.cframe_previous, thread.root_cframe) = (0, 8, 272);
                (thread.thread_id, thread.native_thread_id, thread.datastack_top) = (136, 144, 240);
                (frame.code, frame.previous, frame.owner) = (0, 8, 70);
                (code.size, code.first_line, code.first_traceable) = (192, 68, 176);
                code.version = 92;
            }
        }
        Some(it)
    }

    /// That of 3.13 to 3.15. `_Py_DebugOffsets` is a series of words, to which each version has added some.
    pub fn of_debug_offsets(minor: u8, bytes: &[u8]) -> Option<Self> {
        // How many words describe the interpreter, the thread, the frame, the code and a type.
        let [interpreter, thread, frame, code, kind] = match minor {
            13 => [13, 9, 6, 10, 4],
            14 => [16, 9, 8, 11, 4],
            15 => [16, 17, 8, 11, 8],
            _ => return None,
        };
        let words = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
        let words: Vec<_> = words.map(|word| word.min(LARGEST_OFFSET)).collect();
        let mut rest = &words[..];
        let mut take = |count: usize| rest.split_off(..count);
        let (head, interpreter, thread) = (take(6)?, take(interpreter)?, take(thread)?);
        let (frame, code, object, kind) = (take(frame)?, take(code)?, take(2)?, take(kind)?);
        let (is_free_threaded, header) = (head[2] != 0, object[0]);
        let since = |version: u8, value: u64| if minor >= version { value } else { 0 };
        let (threads_main, profiling) = (since(14, 1) as usize, since(15, 3) as usize);
        let tlbc = code.get(10).copied().unwrap_or(0);
        let it = Self {
            minor,
            is_free_threaded,
            header,
            interpreters: head[5],
            cached_keys: kind.get(7).copied().unwrap_or(header + 864),
            interpreter: Interpreter {
                id: interpreter[1],
                next: interpreter[2],
                threads: interpreter[3],
                modules: interpreter[5 + threads_main],
            },
            thread: ThreadState {
                frame: thread[4],
                base_frame: since(15, thread[5]),
                thread_id: thread[5 + profiling],
                native_thread_id: thread[6 + profiling],
                tasks: since(14, thread[0] + 48) + since(15, frame[0] + 24),
                ..ThreadState::default()
            },
            frame: Frame {
                previous: frame[1],
                code: frame[2],
                instruction: frame[3],
                localsplus: frame[4],
                owner: frame[5],
                stack_top: frame[3] + 8,
                tlbc_index: frame.get(7).copied().unwrap_or(0),
                is_entry: 0,
            },
            code: Code {
                size: code[9],
                flags: 0,
                filename: code[1],
                name: code[3],
                line_table: code[4],
                first_line: code[5],
                version: code[5] + 24,
                // Only `co_extra` and `co_tlbc` lie between it and the bytecode.
                first_traceable: if tlbc == 0 { code[9] } else { tlbc }.checked_sub(16)?,
                tlbc,
            },
        };
        // A release that added a word in the middle would shift these.
        let is_in_step = integer_at(bytes, 0, 8) == Some(DEBUG_COOKIE)
            && header == if is_free_threaded { 32 } else { 16 }
            && object[1] == it.ob_type()
            && thread[1..4] == [ThreadState::PREV, ThreadState::NEXT, ThreadState::INTERP]
            && it.thread.native_thread_id == it.thread.thread_id + 8
            && (kind[1], kind[3]) == (it.tp_name(), it.tp_flags());
        (is_in_step && it.fits_window()).then_some(it)
    }

    /// Whether each field that the recipe uses lies in what it fetches of its structure.
    fn fits_window(&self) -> bool {
        let Self { thread, frame, code, .. } = self;
        let fit = |len: u64, fields: &[u64]| len <= WINDOW && fields.iter().all(|at| at + 8 <= len);
        let Code { first_line, version, filename, name, line_table, tlbc, .. } = *code;
        fit(thread.len(), &[thread.frame, thread.base_frame, ThreadState::INTERP])
            && fit(frame.len(), &[frame.previous, frame.code])
            && frame.tlbc_index + 4 <= frame.len()
            && fit(code.size, &[first_line, version, filename, name, line_table, tlbc])
            && fit(code.size, &[code.first_traceable, self.header])
    }

    pub fn ob_type(&self) -> u64 {
        self.header - 8
    }

    pub fn tp_name(&self) -> u64 {
        self.header + 8
    }

    pub fn tp_basicsize(&self) -> u64 {
        self.header + 16
    }

    pub fn tp_flags(&self) -> u64 {
        self.header + 152
    }

    pub fn tp_base(&self) -> u64 {
        self.header + 240
    }

    pub fn tp_dictoffset(&self) -> u64 {
        self.header + 272
    }

    /// `ob_sval` in `PyBytesObject`.
    pub fn bytes_data(&self) -> u64 {
        self.header + 16
    }
}
