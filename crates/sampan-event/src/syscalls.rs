//! The names of this architecture's system calls.

use sampan_data::Arch;

/// The name of the system call with this number in a 64-bit program, as its tracepoints spell it.
pub fn name(number: u64) -> Option<&'static str> {
    match (Arch::HOST, number) {
        // The crate's table for aarch64 says `fstatat`, and has the `time64` calls of 32-bit programs.
        (Arch::Aarch64, 79) => Some("newfstatat"),
        (Arch::Aarch64, 403..=423) => None,
        _ => syscalls::Sysno::new(number.try_into().ok()?).map(|call| call.name()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_agree_with_the_c_library() {
        let calls = [libc::SYS_read, libc::SYS_newfstatat, libc::SYS_rseq, libc::SYS_clone3, 403];
        let names = [Some("read"), Some("newfstatat"), Some("rseq"), Some("clone3"), None];
        assert_eq!(calls.map(|number| super::name(number as u64)), names);
    }
}
