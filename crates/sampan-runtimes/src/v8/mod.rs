//! JavaScript in node, whose engine is V8.
//!
//! V8's frames are a chain of frame pointers on the native stack. Their names are in its heap, which the collector may
//! have rearranged since the sample: `cache` decides what can still be said.

mod cache;
mod code;
mod dispatch;
mod exits;
mod heap;
mod layout;
mod names;
mod positions;
mod scan;
mod walker;

use std::sync::Arc;

use sampan_data::Arch;
use sampan_stack::elf::{Elf, Svma};

use self::layout::Layout;
use self::walker::Walker;
use crate::{Language, Program, RecognisedVm, Recogniser, Vm, VmWalker};

pub(crate) static LANGUAGE: Language = Language {
    name: "JavaScript",
    recognise: Recogniser::Vm(recognise),
    is_dispatch: dispatch::is_dispatch,
    has_unique_names: false,
    lock_wait: "",
};

/// The builtins take about 2 MB.
const BUILTINS_LEN: std::ops::Range<u64> = 512 << 10..16 << 20;
const BYTECODE_SIZES: &str = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE";

/// One build of V8.
struct Build {
    arch: Arch,
    layout: Layout,
    /// The address of the builtins in the binary, and their code.
    builtins: (u64, Vec<u8>),
    /// The length of each bytecode, for each of the three widths of operands. Empty if it is not known.
    bytecode_sizes: Vec<u8>,
}

impl Vm for Arc<Build> {
    fn walker(&self, _bias: u64) -> Box<dyn VmWalker> {
        Box::new(Walker::new(self.clone()))
    }
}

fn recognise(program: &Program) -> Option<RecognisedVm> {
    let elf = program.elf();
    let constant = |name: &str| integer(elf, program.exported(name)?.start);
    let major = constant("_ZN2v88internal7Version6major_E")?;
    let minor = constant("_ZN2v88internal7Version6minor_E")?;
    let build = || {
        let arch = Some(elf.arch()).filter(|it| matches!(it, Arch::X86_64 | Arch::Aarch64))?;
        let layout = Layout::of((major, minor), &|name| constant(&format!("v8dbg_{name}")))?;
        let builtins = builtins(elf)?;
        let sizes = (program.exported(BYTECODE_SIZES))
            .or_else(|| Some(program.symbols(&|name| name == BYTECODE_SIZES).pop()?.1))
            .and_then(|it| elf.bytes_at(Svma(it.start), (it.end - it.start).min(3 * 256)));
        let bytecode_sizes = sizes.unwrap_or_default().to_vec();
        Some(Box::new(Arc::new(Build { arch, layout, builtins, bytecode_sizes })) as Box<dyn Vm>)
    };
    Some(build().ok_or_else(|| format!("this build of node or V8 (V8 {major}.{minor})")))
}

fn integer(elf: &Elf, address: u64) -> Option<u32> {
    Some(u32::from_le_bytes(*elf.bytes_at(Svma(address), 4)?.first_chunk()?))
}

/// The builtins have no unwind tables and may have no symbols, so they are found as the gap in `.eh_frame_hdr`.
fn builtins(elf: &Elf) -> Option<(u64, Vec<u8>)> {
    let section = ".eh_frame_hdr";
    let (base, header) = (elf.section_by_name(section)?.address.0, elf.section(section)?);
    let address = |bytes: [u8; 4]| base.wrapping_add_signed(i32::from_le_bytes(bytes).into());
    let (table, _) = header.get(12..)?.as_chunks::<4>();
    table.windows(3).step_by(2).find_map(|row| {
        let [function, entry, next] = [row[0], row[1], row[2]].map(address);
        BUILTINS_LEN.contains(&next.wrapping_sub(function)).then_some(())?;
        let start = function.checked_add(integer(elf, entry.wrapping_add(12))?.into())?;
        let len = next.checked_sub(start).filter(|len| BUILTINS_LEN.contains(len))?;
        // The padding between two segments is a gap too.
        let code = elf.bytes_at(Svma(start), len).filter(|code| code.len() as u64 == len)?;
        Some((start, code.to_vec()))
    })
}
