//! The README and the guides as data, for the tests that run their code.
//!
//! The build script reads the pages, and writes `pages.rs`: an expression of these types, in which each
//! block of Rust is also a function. This crate has no stable interface.

/// What a block of Rust returns.
pub type Outcome = Result<(), Box<dyn std::error::Error>>;

/// A Markdown file.
pub struct Page {
    /// Its path in the checkout.
    pub path: &'static str,
    /// Its blocks of code, fenced or indented.
    pub blocks: &'static [Block],
    /// The code within its sentences and tables.
    pub spans: &'static [&'static str],
    /// Where its links and images lead.
    pub links: &'static [&'static str],
    /// The names by which links reach its headings.
    pub anchors: &'static [&'static str],
}

/// A block of code.
pub struct Block {
    /// The line of its page on which it starts.
    pub line: usize,
    /// The words after its opening fence, such as `sh guest`.
    pub kind: &'static str,
    /// Its content.
    pub text: &'static str,
    /// For Rust, its content as a function of a process's id.
    pub compiled: Option<fn(u32) -> Outcome>,
}
