//! Where each version of V8 keeps the fields that we read. An offset counts from the start of its object.

/// The slots of a frame, below its frame pointer. The first holds a context, or the type of a frame that has none.
pub const CONTEXT: u64 = 8;
pub const FUNCTION: u64 = 16;
pub const BYTECODE: u64 = 32;
pub const BYTECODE_OFFSET: u64 = 40;

/// The type of WebAssembly's frames, as that first slot has it.
pub const WASM_FRAME: u64 = 8;

/// The `CodeKind` of a regular expression. Builtins come before it, and WebAssembly's wrappers after it.
pub const REGEXP_KIND: u64 = 3;

/// The instance types of the objects that we read.
pub struct Types {
    pub map: u16,
    /// That of `undefined`.
    pub oddball: u16,
    pub shared: u16,
    pub script: u16,
    pub scope_info: u16,
    pub bytecode: u16,
    pub interpreter_data: u16,
    pub code: u16,
    /// The object that holds instructions: an `InstructionStream`, or in node 18 the `Code` itself.
    pub instructions: u16,
}

pub struct Offsets {
    /// Of a `JSFunction`.
    pub shared: u64,
    /// Of a `SharedFunctionInfo`.
    pub name: u64,
    pub script: u64,
    /// Of a `ScopeInfo`: its flags, and where its source position lies unless that follows its names.
    pub scope_flags: u64,
    pub scope_position: Option<u64>,
    /// Of a `Code`. Its data is `DeoptimizationData`, or for Sparkplug the bytecode.
    pub code_data: u64,
    pub code_flags: u64,
    pub code_size: u64,
    /// Of a `BytecodeArray`.
    pub bytecode_positions: u64,
    /// How many fields `DeoptimizationData` has gained before those that we read.
    pub deopt_shift: u64,
    /// Where a `MaglevSafepointTable` has its length.
    pub maglev_safepoints: u64,
}

pub struct Layout {
    pub types: Types,
    pub at: Offsets,
    pub baseline_kind: u64,
    pub bytecode_start: u64,
    /// In node 18, how far into a `Code` its instructions start.
    pub inline_instructions: Option<u64>,
}

const NODE_18: Offsets = Offsets {
    shared: 24,
    name: 16,
    script: 32,
    scope_flags: 12,
    scope_position: None,
    code_data: 16,
    code_flags: 48,
    code_size: 40,
    bytecode_positions: 32,
    deopt_shift: 0,
    maglev_safepoints: 0,
};
const NODE_20: Offsets = Offsets { code_size: 56, ..NODE_18 };
const NODE_22: Offsets =
    Offsets { shared: 32, code_data: 8, code_size: 52, bytecode_positions: 24, ..NODE_20 };
const NODE_24: Offsets = Offsets {
    name: 24,
    script: 40,
    scope_flags: 8,
    scope_position: Some(32),
    code_flags: 52,
    code_size: 56,
    deopt_shift: 1,
    maglev_safepoints: 4,
    ..NODE_22
};

impl Layout {
    /// `constant` gives one that the binary exports for debuggers, by its name after `v8dbg_`.
    pub fn of(version: (u32, u32), constant: &dyn Fn(&str) -> Option<u32>) -> Option<Self> {
        let at = match version {
            (10, 2) => NODE_18,
            (11, 3) => NODE_20,
            (12, 4) => NODE_22,
            (13, 6) => NODE_24,
            _ => return None,
        };
        // Pointer compression changes every offset.
        (constant("TaggedSize")? == 8 && constant("SmiShiftSize")? == 31).then_some(())?;
        let number = |name: &str| constant(name).map(u64::from);
        let of = |name: &str| constant(&format!("type_{name}_TYPE"))?.try_into().ok();
        let (code, stream) = (of("Code__CODE")?, of("InstructionStream__INSTRUCTION_STREAM"));
        let types = Types {
            map: of("Map__MAP")?,
            oddball: of("Oddball__ODDBALL")?,
            shared: of("SharedFunctionInfo__SHARED_FUNCTION_INFO")?,
            script: of("Script__SCRIPT")?,
            scope_info: of("ScopeInfo__SCOPE_INFO")?,
            bytecode: of("BytecodeArray__BYTECODE_ARRAY")?,
            interpreter_data: of("InterpreterData__INTERPRETER_DATA")?,
            code,
            instructions: stream.unwrap_or(code),
        };
        Some(Self {
            types,
            at,
            baseline_kind: number("CodeKindBaseline")?,
            bytecode_start: number("class_BytecodeArray__data__uintptr_t")?,
            inline_instructions: number("class_Code__instruction_start__uintptr_t"),
        })
    }
}
