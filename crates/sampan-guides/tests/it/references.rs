//! What the pages refer to exists: files, headings, and the library's methods.

use std::fs;

use sampan_testkit::{repository, tests};

use crate::pages;

fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages::ALL {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let here = repository(page.path);
            let target = if file.is_empty() { here } else { here.with_file_name(file) };
            let is_target =
                |path| repository(path).canonicalize().ok() == target.canonicalize().ok();
            let has_anchor =
                || pages::ALL.iter().any(|it| it.anchors.contains(&anchor) && is_target(it.path));
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", page.path));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

fn the_readme_leads_to_every_page() {
    let readme = pages::ALL.iter().find(|page| page.path == "README.md").unwrap();
    for page in pages::ALL.iter().filter(|page| page.path.starts_with("docs/")) {
        assert!(readme.links.contains(&page.path), "README.md has no link to {}", page.path);
    }
}

fn every_method_that_a_page_names_is_in_the_interface() {
    let interface = fs::read_to_string(repository("tests/interface/rust.txt")).unwrap();
    let paths: Vec<_> =
        interface.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).collect();
    let has = |name: &str| {
        paths.iter().any(|path| {
            path.trim_end_matches(':')
                .rsplit("::")
                .take(name.split("::").count())
                .eq(name.rsplit("::"))
        })
    };
    let mut checked = 0;
    for page in pages::guides() {
        for span in page.spans {
            let name = span.split('(').next().unwrap();
            if name
                .split_once("::")
                .is_some_and(|(owner, _)| owner.starts_with(char::is_uppercase) && has(owner))
            {
                assert!(
                    has(name),
                    "{}: {name}; if it is new, run scripts/check-interface --update",
                    page.path
                );
                checked += 1;
            }
        }
    }
    assert!(checked > 0);
}

tests![
    every_link_leads_to_a_file_and_a_heading,
    the_readme_leads_to_every_page,
    every_method_that_a_page_names_is_in_the_interface,
];
