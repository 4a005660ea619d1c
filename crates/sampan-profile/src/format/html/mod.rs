//! The `html` format: one page that holds a profile and the scripts that explore it.
//!
//! `data.rs` packs the profile and `data.js` unpacks it. The scripts are CommonJS modules, joined
//! here behind a small loader.

mod data;
mod source;

use std::io::{self, Write};

use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::ZlibEncoder;

use super::escape::xml;
use super::{Out, text};
use crate::{Profile, WriteOptions};

/// The browser itself then refuses every request to a network.
const POLICY: &str =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";

macro_rules! modules {
    ($($name:literal),*) => {
        concat!($(
            "sources['./", $name, ".js'] = (module, require) => {\n",
            include_str!(concat!($name, ".js")),
            "};\n",
        )*)
    };
}

const MODULES: &str = modules![
    "data", "details", "dom", "flame", "humanize", "main", "queries", "summary", "table",
    "timeline", "tree"
];

const LOADER: &str = "const loaded = {};
(function require(name) {
  if (!loaded[name]) sources[name]((loaded[name] = {}), require);
  return loaded[name].exports;
})('./main.js');
";

pub(super) fn write(profile: &Profile, options: &WriteOptions, out: &mut Out) -> io::Result<()> {
    writeln!(out, "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">")?;
    writeln!(out, r#"<meta http-equiv="Content-Security-Policy" content="{POLICY}">"#)?;
    writeln!(out, r#"<meta name="viewport" content="width=device-width, initial-scale=1">"#)?;
    writeln!(out, r#"<link rel="icon" href="data:,">"#)?;
    writeln!(out, "<title>{}</title>", xml(options.title_for(profile)))?;
    writeln!(out, "<style>\n{}</style>", include_str!("page.css"))?;
    out.write_all(include_bytes!("body.html"))?;
    write_plain_report(profile, options, out)?;

    write!(out, r#"<script id="data" type="text/plain">"#)?;
    let base64 = EncoderWriter::new(&mut *out, &STANDARD);
    let mut zlib = ZlibEncoder::new(base64, Compression::new(4));
    zlib.write_all(&data::pack(profile, options))?;
    zlib.finish()?.finish()?;
    writeln!(out, "</script>\n<script>\nconst sources = {{}};\n{MODULES}{LOADER}</script>\n</html>")
}

/// For previews of mail and of CI artefacts, which run no scripts.
fn write_plain_report(profile: &Profile, options: &WriteOptions, out: &mut Out) -> io::Result<()> {
    let mut report = Vec::new();
    let mut buffer = Out::new(&mut report);
    text::write(profile, &WriteOptions::new().weight(options.weight), &mut buffer)?;
    buffer.flush()?;
    drop(buffer);
    writeln!(out, "<noscript><style>#page {{ display: none }}</style>")?;
    writeln!(out, "<p>With JavaScript, this page also has a flame graph and a timeline.</p><pre>")?;
    for line in String::from_utf8_lossy(&report).lines() {
        writeln!(out, "{}", xml(line))?;
    }
    writeln!(out, "</pre></noscript>")
}
