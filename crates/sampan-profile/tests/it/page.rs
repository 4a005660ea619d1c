//! What the page holds, and what it shows of unusual profiles.

use std::fs;
use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sampan_profile::{Format, FrameName, ModuleKind, Profile, Query, WriteOptions, printable};
use sampan_testkit::{browser, scratch, succeed};

use crate::example::{Example, ODD_NAMES, odd, report, report_with, typical};

/// The page with its data unpacked.
pub fn contents(profile: &Profile, options: &WriteOptions) -> String {
    let page = report_with(profile, Format::Html, options);
    let data = page.split_once(r#"type="text/plain">"#).unwrap().1.split_once('<').unwrap().0;
    let mut bytes = Vec::new();
    let packed = STANDARD.decode(data).unwrap();
    flate2::read::ZlibDecoder::new(&packed[..]).read_to_end(&mut bytes).unwrap();
    page + &String::from_utf8_lossy(&bytes)
}

fn odd_names_stay_text_and_bare_profiles_open() {
    let folded = Profile::from_folded(&b"app;main;halved 0.5\n"[..]).unwrap();
    let single = Example::of(&[("single", 1)]).finish();
    let folder = scratch();
    let mut node = browser("texts.js");
    for (index, profile) in [odd(), Profile::default(), folded, single].iter().enumerate() {
        let file = folder.join(format!("{index}.html"));
        fs::write(&file, report(profile, Format::Html)).unwrap();
        node.arg(file);
    }
    let shown = succeed(&mut node).stdout;
    let times = |text: &str| shown.lines().filter(|line| *line == text).count();
    for name in ODD_NAMES {
        let name = String::from_utf8_lossy(name).replace('\u{fffd}', "\\xff");
        // As a function and as a thread.
        assert!(times(&printable(&name)) >= 2, "{name:?} in {shown}");
    }
    let texts = ["scripts: 2", "There is no function to show.", "halved", "single"];
    assert_eq!(texts.map(times), [4, 1, 1, 1], "{shown}");
}

fn source_text_is_embedded_only_on_request_and_only_near_samples() {
    let path = scratch().join("app.c");
    fs::write(&path, (1..=20).map(|line| format!("text_{line}_;\n")).collect::<String>()).unwrap();
    let mut example = Example::new();
    example.add("main", |sample, builder| {
        let module = builder.module("/bin/other", None, ModuleKind::User);
        let (location, _) = builder.location(module, 0);
        let file = Some(path.as_os_str().as_encoded_bytes());
        builder.name_location(
            location,
            None,
            [FrameName { file, line: Some(10), ..FrameName::new("f") }],
        );
        sample.stack = builder.push(sample.stack, location);
    });
    let profile = example.finish();
    let embedded = |source| {
        let page = contents(&profile, &WriteOptions::new().source(source));
        (1..=20).filter(|line| page.contains(&format!("text_{line}_"))).collect::<Vec<_>>()
    };
    assert_eq!((embedded(false), embedded(true)), (vec![], (7..=13).collect()));
}

fn what_a_filter_removed_is_not_in_the_page() {
    let whole = typical().finish();
    let part = whole.filter(&Query::new().exclude("sys_write")).unwrap();
    let holds = |profile| contents(profile, &WriteOptions::new()).contains("sys_write");
    assert_eq!([&whole, &part].map(holds), [true, false]);
}

sampan_testkit::tests![
    odd_names_stay_text_and_bare_profiles_open,
    source_text_is_embedded_only_on_request_and_only_near_samples,
    what_a_filter_removed_is_not_in_the_page,
];
