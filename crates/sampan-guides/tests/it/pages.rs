//! The pages, with the functions that their Rust may call.

use sampan_guides::{Block, Page};

#[allow(unused_variables, clippy::all, reason = "a snippet names what it gets, to explain it")]
pub static ALL: &[Page] = include!(concat!(env!("OUT_DIR"), "/pages.rs"));

/// The code of the release's guides that today's no longer hold verbatim.
#[allow(unused_variables, clippy::all, reason = "a snippet names what it gets, to explain it")]
pub static RELEASED: &[Page] = include!(concat!(env!("OUT_DIR"), "/released.rs"));

/// The pages whose code is run here, of today and of the release. The bindings run that of theirs.
pub fn guides() -> impl Iterator<Item = &'static Page> {
    let is_of_binding =
        |path: &str| path.ends_with("docs/c.md") || path.ends_with("docs/python.md");
    ALL.iter().chain(RELEASED).filter(move |page| !is_of_binding(page.path))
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
