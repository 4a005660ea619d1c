//! Turns the pages into `pages.rs`, so that their Rust is compiled, and a guest has them too.
//! `released.rs` has the code of the release's pages that today's no longer hold.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

const BESIDE_DOCS: [&str; 4] =
    ["README.md", "ARCHITECTURE.md", "crates/sampan/README.md", "crates/sampan-cli/README.md"];

/// The code of the release's guides, under the same paths.
const RELEASED: &str = "tests/interface/released";

fn main() {
    let today = read_pages(Path::new("../.."));
    let released = read_pages(&Path::new("../..").join(RELEASED));
    let folder = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let all = today.iter().map(|(path, markdown)| page(path, markdown, ""));
    fs::write(folder.join("pages.rs"), format!("&[\n{}]\n", all.collect::<String>())).unwrap();
    let changed = released.iter().map(|(path, markdown)| {
        page(&format!("{RELEASED}/{path}"), markdown, today.get(path).map_or("", String::as_str))
    });
    fs::write(folder.join("released.rs"), format!("&[\n{}]\n", changed.collect::<String>()))
        .unwrap();
}

/// The pages' texts by their paths. The packaged crate has none.
fn read_pages(root: &Path) -> BTreeMap<String, String> {
    let Ok(docs) = fs::read_dir(root.join("docs")) else { return BTreeMap::new() };
    for path in BESIDE_DOCS.into_iter().chain(["docs"]).map(|path| root.join(path)) {
        if path.exists() {
            println!("cargo::rerun-if-changed={}", path.display());
        }
    }
    let names = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let paths = names.filter(|name| name.ends_with(".md")).chain(BESIDE_DOCS.map(String::from));
    paths
        .filter_map(|path| Some((path.clone(), fs::read_to_string(root.join(path)).ok()?)))
        .collect()
}

/// Leaves out the code that the page `tested` holds verbatim, since that is run already.
fn page(path: &str, markdown: &str, tested: &str) -> String {
    let (mut blocks, mut spans, mut links, mut anchors) = (String::new(), vec![], vec![], vec![]);
    let (mut kind, mut text) = (String::new(), String::new());
    for (event, range) in Parser::new_ext(markdown, Options::ENABLE_TABLES).into_offset_iter() {
        match event {
            Event::Start(Tag::CodeBlock(fence)) => {
                kind = match fence {
                    CodeBlockKind::Fenced(words) => words.to_string(),
                    CodeBlockKind::Indented => "indented".into(),
                };
                text.clear();
            }
            Event::End(TagEnd::CodeBlock) if !tested.contains(&markdown[range.clone()]) => {
                blocks += &block(path, markdown[..range.start].lines().count() + 1, &kind, &text);
            }
            Event::Start(Tag::Heading { .. }) => text.clear(),
            Event::End(TagEnd::Heading(_)) => anchors.push(anchor(&text)),
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                links.push(dest_url.to_string());
            }
            Event::Text(more) => text += &more,
            Event::Code(span) => {
                text += &span;
                if !tested.contains(&markdown[range]) {
                    spans.push(span.to_string());
                }
            }
            _ => {}
        }
    }
    format!(
        "Page {{ path: {path:?}, spans: &{spans:?}, links: &{links:?}, anchors: &{anchors:?},\n\
         blocks: &[\n{blocks}] }},\n"
    )
}

fn block(path: &str, line: usize, kind: &str, text: &str) -> String {
    let compiled = if kind.split(' ').next() == Some("rust") {
        let body = text.replace("from_secs(10)", "from_millis(200)");
        format!("Some(|pid| {{ // {path}:{line}\n{body}Ok(()) }})")
    } else {
        "None".into()
    };
    format!("Block {{ line: {line}, kind: {kind:?}, text: {text:?},\ncompiled: {compiled} }},\n")
}

/// As GitHub makes it.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|&c| c.is_alphanumeric() || " -_".contains(c));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}
