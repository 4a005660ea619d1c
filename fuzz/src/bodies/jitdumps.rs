//! A jitdump, with the lines and the CFI of its functions.

use bytes::Bytes;
use sampan_data::Arch;
use sampan_stack::symbols::{JitChange, JitDumpItem, JitDumpParser, JitFunction};
use sampan_stack::unwind::{
    Code, CodeLocation, JitCfi, MAX_FRAMES, Registers, StackCopy, Unwinder, Unwound,
};

const SP: u64 = 0x7f_0000_0000;

/// It gives the same changes whether it is read whole or as it grows.
pub fn read(input: &[u8]) {
    let file = Bytes::copy_from_slice(input);
    let [whole, grown] = [file.len(), file.len() / 3].map(|first| {
        let (mut parser, mut changes) = (JitDumpParser::default(), Vec::new());
        for file in [file.slice(..first), file.clone()] {
            loop {
                match parser.next(&file) {
                    JitDumpItem::Change(time, JitChange::Load(addresses, function)) => {
                        let last = (addresses.end - addresses.start).saturating_sub(1);
                        changes.push((
                            time,
                            addresses,
                            Some([0, last].map(|it| function.frame(it))),
                        ));
                        unwind(&function, last / 2, input);
                    }
                    JitDumpItem::Change(time, JitChange::Move(_, to)) => {
                        changes.push((time, to, None))
                    }
                    JitDumpItem::Other => {}
                    _ => break,
                }
            }
        }
        changes
    });
    assert_eq!(whole, grown);
}

fn unwind(function: &JitFunction, offset: u64, stack: &[u8]) {
    let Some(cfi) = &function.cfi else { return };
    let (mut out, stack) = (Unwound::default(), StackCopy::new(SP, &stack[..stack.len().min(256)]));
    for arch in [Arch::X86_64, Arch::Aarch64] {
        let registers = Registers::from_sample(arch, &Registers::sampled_ip_and_sp(arch, 1, SP));
        Unwinder::new().unwind(&registers, &stack, &mut Everywhere(cfi, offset), &mut out);
        assert!((1..=MAX_FRAMES).contains(&out.chain.len()));
    }
}

/// A process in which every address is one place in one function.
struct Everywhere<'a>(&'a JitCfi, u64);

impl Code for Everywhere<'_> {
    fn generation(&self) -> u64 {
        1
    }

    fn find(&mut self, _: u64) -> CodeLocation<'_> {
        CodeLocation::Jit
    }

    fn jit_cfi(&self, _: u64) -> Option<(&JitCfi, u64)> {
        Some((self.0, self.1))
    }
}
