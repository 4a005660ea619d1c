//! The pages, with the functions that their Rust may call.

use sampan_guides::{Block, Page};

#[allow(unused_variables, clippy::all, reason = "a snippet names what it gets, to explain it")]
pub static ALL: &[Page] = include!(concat!(env!("OUT_DIR"), "/pages.rs"));

/// The pages whose code is run here. The bindings run that of theirs.
pub fn guides() -> impl Iterator<Item = &'static Page> {
    ALL.iter().filter(|page| !["docs/c.md", "docs/python.md"].contains(&page.path))
}

fn work() {
    (0..2_000_000).for_each(|step| _ = std::hint::black_box(step));
}

fn parse() {
    work();
}

fn upload(profile: sampan::Profile) {
    println!("{:?}", profile.total());
}
