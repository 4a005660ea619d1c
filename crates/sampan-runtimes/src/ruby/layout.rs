//! Where each version of CRuby keeps what we read. The offsets are those of vm_core.h, method.h and internal/class.h.

use std::ops::RangeInclusive;

use sampan_data::Arch;

/// `rb_vm_t`
pub mod vm {
    pub const RACTORS: u64 = 8;
    pub const MAIN_RACTOR: u64 = 32;
    pub const MAIN_THREAD: u64 = 40;
}

/// `rb_thread_t`, which begins with its node in its Ractor's list.
pub mod thread {
    pub const NEXT: u64 = 0;
    pub const PREVIOUS: u64 = 8;
    pub const RACTOR: u64 = 24;
    pub const VM: u64 = 32;
    pub const NATIVE_THREAD: u64 = 40;
    /// `running_thread` in `struct rb_native_thread`, from 3.3.
    pub const NATIVE_RUNNING_THREAD: u64 = 32;
}

/// `rb_execution_context_t`
pub mod context {
    pub const VM_STACK: u64 = 0;
    pub const VM_STACK_SIZE: u64 = 8;
    pub const CFP: u64 = 16;
}

/// `rb_control_frame_t`, which ends with `jit_return`.
pub mod frame {
    pub const PC: u64 = 0;
    pub const ISEQ: u64 = 16;
    pub const EP: u64 = 32;
    /// `__bp__`, up to 3.2: where its operands begin.
    pub const BP: u64 = 48;
}

/// The three words of an environment that end with `ep[0]`, and the `VM_FRAME_*` and `VM_ENV_*` flags in that one.
pub mod env {
    pub const METHOD_ENTRY: u64 = 0;
    pub const PREVIOUS: u64 = 8;
    pub const FLAGS: u64 = 16;

    pub const LOCAL: u64 = 0x2;
    pub const FINISH: u64 = 0x20;
    pub const CFRAME: u64 = 0x80;
    pub const MAGIC_MASK: u64 = 0x7fff_0001;
    pub const MAGIC_METHOD: u64 = 0x1111_0001;
    pub const MAGIC_BLOCK: u64 = 0x2222_0001;
    pub const MAGIC_CLASS: u64 = 0x3333_0001;
    pub const MAGIC_TOP: u64 = 0x4444_0001;
    pub const MAGIC_CFUNC: u64 = 0x5555_0001;
    pub const MAGIC_IFUNC: u64 = 0x6666_0001;
    pub const MAGIC_EVAL: u64 = 0x7777_0001;
    pub const MAGIC_RESCUE: u64 = 0x7888_0001;
    pub const MAGIC_DUMMY: u64 = 0x7999_0001;
}

/// `rb_iseq_t` and `struct rb_iseq_constant_body`
pub mod iseq {
    pub const BODY: u64 = 16;

    pub const TYPE: u64 = 0;
    pub const TYPE_METHOD: u64 = 1;
    pub const TYPE_EVAL: u64 = 6;
    pub const SIZE: u64 = 4;
    pub const ENCODED: u64 = 8;
    pub const PATH: u64 = 64;
    pub const BASE_LABEL: u64 = 72;
    pub const LABEL: u64 = 80;
    pub const FIRST_LINE: u64 = 88;
}

/// `rb_callable_method_entry_t`, and what leads to it and from it.
pub mod method {
    pub const DEFINITION: u64 = 16;
    pub const OWNER: u64 = 32;

    /// `struct vm_svar` takes the entry's place in an environment once a method sets `$~` or `$_`.
    pub const SVAR_ENTRY: u64 = 8;

    pub const DEFINITION_ISEQ: u64 = 8;
    pub const DEFINITION_CREF: u64 = 16;
    pub const DEFINITION_SERIAL: u64 = 40;
    pub const CREF_CLASS: u64 = 16;
}

/// Where a class keeps its name and, if it is a singleton class, its object.
#[derive(Clone, Copy)]
pub enum ClassFields {
    /// As hidden instance variables, in an `st_table`.
    Table,
    /// The same, in an array that its shape describes. `shapes` is the offset of `vm->shape_list`.
    Shaped { shapes: u64 },
    /// In its `rb_classext_t`, at these offsets from the class.
    Fixed { classpath: u64, attached: u64 },
}

/// What differs between versions.
pub struct Layout {
    /// Major and minor.
    pub version: (u32, u32),
    pub thread_context: u64,
    /// The offset of `thread_id`, which `tid` follows: in the thread in 3.1, and then in `struct rb_native_thread`.
    pub pthread: u64,
    /// The offsets that `name` may have. They depend on the size of a mutex, and a patch release of 4.0 moved it.
    pub thread_name: RangeInclusive<u64>,
    /// `ec->machine.stack_start`. `stack_maxsize` is two words further on.
    pub machine_stack: u64,
    pub frame_size: u64,
    pub insns_info: u64,
    /// `parent_iseq` comes just before it.
    pub local_iseq: u64,
    /// `FL_SINGLETON`
    pub singleton: u64,
    pub class_fields: ClassFields,
}

impl Layout {
    /// That of a version whose layout has been checked.
    pub fn of(major: u32, minor: u32, arch: Arch) -> Option<Self> {
        // glibc's `pthread_mutex_t` is this much longer than on x86-64.
        let mutex = match arch {
            Arch::X86_64 => 0,
            Arch::Aarch64 => 8,
            _ => return None,
        };
        let v3_3 = Self {
            version: (major, minor),
            thread_context: 48,
            pthread: 16,
            thread_name: 432..=432 + mutex,
            machine_stack: 152,
            frame_size: 56,
            insns_info: 112,
            local_iseq: 168,
            singleton: 1 << 12,
            class_fields: ClassFields::Fixed { classpath: 152, attached: 128 },
        };
        Some(match (major, minor) {
            (3, 1) => Self {
                thread_context: 40,
                pthread: 80,
                thread_name: 352..=352 + mutex,
                machine_stack: 144,
                frame_size: 64,
                insns_info: 120,
                local_iseq: 176,
                class_fields: ClassFields::Table,
                ..v3_3
            },
            (3, 2) => Self {
                pthread: 8,
                thread_name: 304..=304 + mutex,
                frame_size: 64,
                class_fields: ClassFields::Shaped { shapes: 376 + 2 * mutex },
                ..v3_3
            },
            (3, 3) => v3_3,
            (3, 4) => Self {
                thread_name: 448..=448 + mutex,
                machine_stack: 144,
                singleton: 1 << 13,
                ..v3_3
            },
            (4, 0) => Self {
                thread_name: 448..=456 + mutex,
                machine_stack: 176,
                local_iseq: 176,
                singleton: 1 << 13,
                class_fields: ClassFields::Fixed { classpath: 152, attached: 136 },
                ..v3_3
            },
            _ => return None,
        })
    }

    /// Whether it is the oldest version, whose strings and threads differ from all later ones.
    pub fn is_3_1(&self) -> bool {
        self.version == (3, 1)
    }
}
