//! A function's instructions, with their costs and source lines.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use sampan_data::{Arch, FileIdentity, Mmap, Pid, Warning, warning};
use sampan_stack::disassembly::disassemble;
use sampan_stack::elf::Svma;
use sampan_stack::symbols::Frame;

use super::tally::{CostCounter, FunctionCosts};
use crate::profile::{Cost, Function, Module, ModuleKind};
use crate::symbolize::{Binary, RecordedBinaries};

/// A small function may have been inlined into thousands of others.
const MOST_PARTS: usize = 32;
/// A larger size in a symbol table is not believed.
const LARGEST_FUNCTION: u64 = 4 << 20;

/// The instructions that a function has within one compiled function: itself, or one that it was inlined into.
#[derive(Clone, Debug)]
pub struct Code {
    symbol: String,
    module: Module,
    instructions: Vec<Instruction>,
}

impl Code {
    /// The name of the compiled function.
    pub fn symbol(&self) -> &str {
        &self.symbol
    }

    /// The binary that holds it.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The instructions, by address. If the code could not be read, there are only the sampled addresses.
    pub fn instructions(&self) -> &[Instruction] {
        &self.instructions
    }
}

/// A machine instruction and its cost.
#[derive(Clone, Debug, Default)]
pub struct Instruction {
    address: u64,
    text: Option<String>,
    target: Option<u64>,
    callee: Option<String>,
    file: Option<Arc<str>>,
    line: Option<u32>,
    inlined: Option<String>,
    tally: CostCounter,
}

impl Instruction {
    /// Its address in the binary.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its disassembly, if the code could be read. That of x86-64 is in Intel's syntax.
    pub fn text(&self) -> Option<&str> {
        self.text.as_deref()
    }

    /// The address that it jumps to or calls, unless that is computed.
    pub fn target(&self) -> Option<u64> {
        self.target
    }

    /// The function at its target, if that is another one.
    pub fn callee(&self) -> Option<&str> {
        self.callee.as_deref()
    }

    /// The file of its [`line`](Self::line).
    pub fn file(&self) -> Option<&str> {
        self.file.as_deref()
    }

    /// The line of the annotated function that it comes from.
    pub fn line(&self) -> Option<u32> {
        self.line
    }

    /// The innermost function that was inlined at that line, if the instruction belongs to one.
    pub fn inlined(&self) -> Option<&str> {
        self.inlined.as_deref()
    }

    /// The samples taken at it.
    pub fn self_cost(&self) -> Cost {
        self.tally.self_cost
    }

    /// The samples taken at it and in what it called.
    pub fn total_cost(&self) -> Cost {
        self.tally.total_cost
    }
}

/// Sampled addresses within one compiled function, or those whose code cannot be read.
struct Part<'a> {
    module: &'a Module,
    place: Option<(Arc<Binary>, Range<Svma>)>,
    sampled: BTreeMap<u64, CostCounter>,
}

pub(super) fn gather(
    tallies: &FunctionCosts<'_>,
    function: Function<'_>,
    binaries: &mut RecordedBinaries,
    warnings: &mut Vec<Warning>,
) -> Vec<Code> {
    let mut parts = Vec::new();
    for (&module, sampled) in &tallies.addresses {
        let binary = open(module, function, sampled, binaries, warnings);
        let extent_at =
            |address| extent(binary.as_ref()?, Svma(address)).map(|it| (it.start, it.end));
        let mut by_extent: Vec<_> = sampled.keys().map(|&it| (extent_at(it), it)).collect();
        crate::stable_sort::by_key(&mut by_extent, |it| it.0);
        if binary.is_some() && by_extent.iter().any(|it| it.0.is_none()) {
            warnings.push(warning!(
                Unavailable,
                "some code is not shown: no symbol or unwind table says where it starts"
            ));
        }
        for same in by_extent.chunk_by(|a, b| a.0 == b.0) {
            let place = binary.clone().zip(same[0].0.map(|(start, end)| start..end));
            let mut part = Part { module, place, sampled: BTreeMap::new() };
            part.sampled.extend(same.iter().map(|(_, address)| (*address, sampled[address])));
            parts.push(part);
        }
    }
    crate::stable_sort::by_key(&mut parts, |part| {
        (Reverse(CostCounter::rank(part.sampled.values())), part.module.path())
    });
    if parts.len() > MOST_PARTS {
        warnings.push(warning!(Unavailable, "it was sampled within {} functions, and instructions are shown for the costliest {MOST_PARTS}",
            parts.len()
        ));
    }
    parts
        .iter()
        .take(MOST_PARTS)
        .map(|part| part.read(function).unwrap_or_else(|| part.bare(function)))
        .collect()
}

/// The module's binary, or a note on why its code cannot be shown.
fn open(
    module: &Module,
    function: Function<'_>,
    sampled: &BTreeMap<u64, CostCounter>,
    binaries: &mut RecordedBinaries,
    warnings: &mut Vec<Warning>,
) -> Option<Arc<Binary>> {
    let path = Path::new(OsStr::from_bytes(module.path()));
    let mut mapping = Mmap::new(Pid::NONE, 0, 0, 0, path);
    mapping.identity = module.build_id().map_or(FileIdentity::Unknown, FileIdentity::BuildId);
    let warned = binaries.warnings().len();
    let binary =
        (module.kind() == ModuleKind::User).then(|| binaries.open(&mapping, None)).flatten();
    let fits = |binary: &Binary| {
        let has_function = |frame: &Frame| frame.function == function.source_name();
        sampled.keys().all(|&address| frames(binary, Svma(address)).iter().any(has_function))
    };
    let path = path.display();
    let why = match (module.kind(), binary) {
        (ModuleKind::Kernel, _) => "a recording does not hold the kernel's code".into(),
        (ModuleKind::Jit | ModuleKind::Unknown, _) => {
            "the code was in no file, and a recording does not hold it".into()
        }
        (_, None) => binaries.warnings().get(warned).map(Warning::to_string).unwrap_or_else(|| {
            format!("{path} was not found; put it under a folder and pass that as --symfs")
        }),
        (_, Some(binary)) if !matches!(binary.elf().arch(), Arch::X86_64 | Arch::Aarch64) => {
            format!("{path} is for neither x86-64 nor aarch64")
        }
        (_, Some(binary)) if module.build_id().is_some() => return Some(binary),
        (_, Some(binary)) if fits(&binary) => {
            warnings.push(warning!(Inexact, "{path} has no build id, so a rebuild since the recording may go unnoticed; link it with --build-id"));
            return Some(binary);
        }
        _ => format!("{path} has changed since it was recorded; record it again"),
    };
    warnings.push(warning!(Unavailable, "no instructions: {why}"));
    None
}

/// Innermost first.
fn frames(binary: &Binary, address: Svma) -> Vec<Frame> {
    binary.elf().offset_of(address).map(|offset| binary.name(offset).1).unwrap_or_default()
}

/// The addresses of the compiled function around `address`.
fn extent(binary: &Binary, address: Svma) -> Option<Range<Svma>> {
    let by_unwind_table = || {
        let start = binary.tables().function_start(address)?;
        let (mut inside, mut outside) = (address.0, address.0.checked_add(LARGEST_FUNCTION)?);
        while outside - inside > 1 {
            let middle = inside.midpoint(outside);
            let is_inside = binary.tables().function_start(Svma(middle)) == Some(start);
            *(if is_inside { &mut inside } else { &mut outside }) = middle;
        }
        Some(start..Svma(outside))
    };
    let extent = binary.symbols().extent(address).or_else(by_unwind_table)?;
    (extent.end.0.wrapping_sub(extent.start.0) <= LARGEST_FUNCTION).then_some(extent)
}

impl Part<'_> {
    fn read(&self, function: Function<'_>) -> Option<Code> {
        let (binary, extent) = self.place.as_ref()?;
        let symbol_at = |address| frames(binary, address).pop().map(|frame| frame.function);
        let symbol = symbol_at(Svma(*self.sampled.keys().next()?));
        let running = self.sampled.iter().filter(|(_, tally)| tally.self_cost.samples() > 0);
        let starts: Vec<_> = running.map(|(&address, _)| Svma(address)).collect();
        // Another function of the same name may be inlined beside this one.
        let is_named = |frame: &Frame| frame.function == function.source_name();
        let sampled = self.sampled.keys().flat_map(|&address| frames(binary, Svma(address)));
        let mut definitions: Vec<_> = sampled.filter(is_named).map(|it| it.definition).collect();
        definitions.dedup();
        let is_own = |frame: &Frame| is_named(frame) && definitions.contains(&frame.definition);
        let mut instructions = Vec::new();
        for decoded in disassemble(binary.elf(), extent.clone(), &starts)? {
            let address = decoded.address.0;
            let mut tally = CostCounter::default();
            let sampled = self.sampled.range(address..address.saturating_add(decoded.size));
            sampled.for_each(|(_, sampled)| tally.add(sampled));
            let frames = frames(binary, decoded.address);
            let own = frames.iter().position(is_own);
            // Without the debug data that the recorder had, only the samples tell what is the function's.
            if own.is_none() && tally.total_cost == Cost::default() {
                continue;
            }
            instructions.push(Instruction {
                address,
                text: Some(decoded.text),
                target: decoded.target.map(|target| target.0),
                callee: decoded
                    .target
                    .filter(|target| !extent.contains(target))
                    .and_then(symbol_at),
                file: own.and_then(|own| frames[own].file.clone()),
                line: own.and_then(|own| frames[own].line),
                inlined: own.filter(|&own| own > 0).map(|_| frames[0].function.clone()),
                tally,
            });
        }
        let symbol = symbol.unwrap_or_else(|| function.name().into());
        Some(Code { symbol, module: self.module.clone(), instructions })
    }

    fn bare(&self, function: Function<'_>) -> Code {
        let bare = |(&address, &tally)| Instruction { address, tally, ..Instruction::default() };
        let instructions = self.sampled.iter().map(bare).collect();
        Code { symbol: function.name().into(), module: self.module.clone(), instructions }
    }
}
