//! Where each version of PHP keeps the fields that we read.
//!
//! The numbers are `offsetof` in the headers of each branch. They are the same on x86-64 and aarch64, and PHP keeps them
//! within a branch, so that extensions need not be built again.

/// What differs between versions.
pub(super) struct Layout {
    /// The branch: `8.2`.
    pub version: &'static str,
    /// `ZEND_MODULE_API_NO`. A snapshot from the branch's development has an earlier one, and maybe another layout.
    pub api: u32,
    /// In `zend_executor_globals`, as is the next.
    pub zend_constants: u64,
    pub current_execute_data: u64,
    /// In `zend_op_array`, as are the next three. It is the number of instructions.
    pub last: u64,
    pub opcodes: u64,
    pub filename: u64,
    pub line_start: u64,
    /// In `zend_generator`, as are the next two.
    pub single_child: u64,
    pub execute_fake: u64,
    pub generator_flags: u64,
}

const V8_0: Layout = Layout {
    version: "8.0",
    api: 20200930,
    zend_constants: 448,
    current_execute_data: 488,
    last: 68,
    opcodes: 72,
    filename: 144,
    line_start: 152,
    single_child: 176,
    execute_fake: 192,
    generator_flags: 272,
};
const V8_1: Layout = Layout {
    version: "8.1",
    api: 20210902,
    single_child: 168,
    execute_fake: 184,
    generator_flags: 264,
    ..V8_0
};
const V8_2: Layout = Layout {
    version: "8.2",
    api: 20220829,
    last: 80,
    opcodes: 88,
    filename: 152,
    line_start: 160,
    ..V8_1
};
const V8_3: Layout = Layout { version: "8.3", api: 20230831, last: 76, opcodes: 80, ..V8_1 };
const V8_4: Layout = Layout {
    version: "8.4",
    api: 20240924,
    last: 96,
    opcodes: 104,
    filename: 168,
    line_start: 176,
    generator_flags: 272,
    ..V8_3
};
const V8_5: Layout = Layout {
    version: "8.5",
    api: 20250925,
    zend_constants: 472,
    current_execute_data: 512,
    ..V8_4
};

pub(super) static LAYOUTS: [Layout; 6] = [V8_0, V8_1, V8_2, V8_3, V8_4, V8_5];

/// In `zend_executor_globals`: the `jmp_buf` of the innermost `zend_try`, which lies on the C stack.
pub(super) const BAILOUT: u64 = 416;
/// In `zend_class_entry`.
pub(super) const CLASS_NAME: u64 = 8;

/// `zend_execute_data`, and its `ZEND_CALL_*` flags.
pub(super) mod execute_data {
    pub const OPLINE: u64 = 0;
    /// A generator's frame has its `zend_generator` here.
    pub const RETURN_VALUE: u64 = 16;
    pub const FUNC: u64 = 24;
    pub const THIS: u64 = 32;
    pub const CALL_INFO: u64 = 40;
    pub const PREV: u64 = 48;

    pub const CALL_CODE: u64 = 1 << 16;
    pub const CALL_TOP: u64 = 1 << 17;
    pub const CALL_GENERATOR: u64 = 1 << 24;
}

/// The common part of `zend_function`, its types and its `ZEND_ACC_*` flags.
pub(super) mod func {
    pub const TYPE: u64 = 0;
    pub const FLAGS: u64 = 4;
    pub const NAME: u64 = 8;
    pub const SCOPE: u64 = 16;

    pub const INTERNAL: u64 = 1;
    pub const USER: u64 = 2;
    pub const EVAL_CODE: u64 = 4;

    pub const CALL_VIA_TRAMPOLINE: u64 = 1 << 18;
    pub const CLOSURE: u64 = 1 << 22;
    /// With [`CLOSURE`], it is a named function that was made into an object, as by `strlen(...)`.
    pub const FAKE_CLOSURE: u64 = 1 << 23;
}

/// `zend_op`.
pub(super) mod op {
    pub const LINENO: u64 = 24;
    pub const SIZE: u64 = 32;
}

/// `zend_string`.
pub(super) mod string {
    pub const TYPE_INFO: u64 = 4;
    /// It is 0 until the string has been used as a key.
    pub const HASH: u64 = 8;
    pub const LEN: u64 = 16;
    pub const VAL: u64 = 24;

    pub const IS_STRING: u64 = 6;
    /// The bits of the type info that hold flags.
    pub const FLAGS_MASK: u64 = 0x3f0;
}

/// `zend_generator`.
pub(super) mod generator {
    pub const EXECUTE_DATA: u64 = 56;
    /// The type of `values`: the array or iterator of a `yield from`. It is 0 if there is none.
    pub const VALUES_TYPE: u64 = 144;
    /// The generator that this one has delegated to with `yield from`.
    pub const PARENT: u64 = 152;
    /// How many generators have delegated to this one.
    pub const CHILDREN: u64 = 160;

    pub const CURRENTLY_RUNNING: u64 = 1;
}
