//! Notices that generated code has been written over, for runtimes that list only the code that they have at exit.

use std::fs::File;
use std::os::unix::fs::FileExt;

use sampan_data::Pid;

const LEN: usize = 32;

/// The machine code from an address on.
#[derive(Clone, Copy)]
pub(super) struct Fingerprint([u8; LEN]);

impl Fingerprint {
    /// Runtimes patch the targets of calls and the constants in code that lives on, so a few bytes may differ.
    pub(super) fn is_of_other_code_than(&self, other: &Self) -> bool {
        let pairs = || self.0.iter().zip(&other.0);
        // Zeros are common in any code, and are what follows a short function.
        let compared = pairs().filter(|&(&a, &b)| (a, b) != (0, 0)).count();
        2 * pairs().filter(|(a, b)| a != b).count() > compared
    }
}

/// The memory of a process, opened when it is first read. It stays with the program that the process ran then.
#[derive(Default)]
pub(super) struct CodeReader(Option<Option<File>>);

impl CodeReader {
    /// `None` if the process has gone, or we may not debug it.
    pub(super) fn read(&mut self, pid: Pid, address: u64) -> Option<Fingerprint> {
        let memory = self.0.get_or_insert_with(|| File::open(format!("/proc/{pid}/mem")).ok());
        let mut bytes = [0; LEN];
        // The mapping may end sooner.
        let count = memory.as_ref()?.read_at(&mut bytes, address).ok()?;
        (count > 0).then_some(Fingerprint(bytes))
    }
}
