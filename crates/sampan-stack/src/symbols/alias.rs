//! Chooses among the names that one function has.

use bytes::Bytes;

use crate::elf::Svma;

/// One of the symbols at an address.
pub(super) struct Alias {
    pub name: Bytes,
    pub local: bool,
    pub weak: bool,
}

/// The symbols that start at one address.
#[derive(Default)]
pub(super) struct Aliases {
    pub start: Svma,
    /// Best first.
    pub names: Vec<Alias>,
    /// How many further symbols start there, whose names were not read.
    pub unread: usize,
}

/// Orders aliases, best first: the name that callers write is visible from outside, has few
/// leading underscores, is the current version of its symbol, and is short.
pub(super) fn rank(name: &[u8], local: bool) -> impl Ord + use<> {
    let (bare, version) = name.split_at(memchr::memchr(b'@', name).unwrap_or(name.len()));
    let superseded = !version.is_empty() && !version.starts_with(b"@@");
    let underscores = bare.iter().take_while(|&&byte| byte == b'_').count();
    (local, superseded, underscores, bare.len())
}

#[cfg(test)]
mod tests {
    use super::rank;

    #[test]
    fn the_public_name_comes_first() {
        assert!(rank(b"malloc", false) < rank(b"__libc_malloc", false));
        assert!(rank(b"__libc_malloc", false) < rank(b"__GI___libc_malloc", true));
        assert!(rank(b"free", false) < rank(b"cfree@GLIBC_2.2.5", false));
        assert!(rank(b"longer@@V2", false) < rank(b"old@V1", false));
    }
}
