//! Turns the pages into `pages.rs`, so that their Rust is compiled, and a guest has them too.

use std::path::{Path, PathBuf};
use std::{env, fs};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

const BESIDE_DOCS: [&str; 4] =
    ["README.md", "ARCHITECTURE.md", "crates/sampan/README.md", "crates/sampan-cli/README.md"];

fn main() {
    let checkout = Path::new("../..");
    let mut pages = Vec::new();
    // The packaged crate has no pages.
    if let Ok(docs) = fs::read_dir(checkout.join("docs")) {
        let names = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
        for path in names.filter(|name| name.ends_with(".md")).chain(BESIDE_DOCS.map(String::from))
        {
            pages.push(page(&path, &fs::read_to_string(checkout.join(&path)).unwrap()));
        }
        for path in BESIDE_DOCS.into_iter().chain(["docs"]) {
            println!("cargo::rerun-if-changed=../../{path}");
        }
    }
    pages.sort();
    let output = PathBuf::from(env::var_os("OUT_DIR").unwrap()).join("pages.rs");
    fs::write(output, format!("&[\n{}]\n", pages.concat())).unwrap();
}

fn page(path: &str, markdown: &str) -> String {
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
            Event::End(TagEnd::CodeBlock) => {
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
                spans.push(span.to_string());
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
