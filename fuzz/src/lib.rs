//! Runs a target's body on one input, and can carry on after a panic.

pub mod bodies;

use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};
use std::{env, fs, panic};

/// The place and the message of each panic during this input, on any thread.
static PANICS: Mutex<Vec<(String, String)>> = Mutex::new(Vec::new());

static FINDINGS: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let folder = env::var_os("SAMPAN_FUZZ_FINDINGS")?;
    panic::set_hook(Box::new(|panic| {
        let place = panic.location().map_or(String::new(), |at| {
            format!("{}-{}", at.file().rsplit('/').next().unwrap_or_default(), at.line())
        });
        PANICS.lock().unwrap().push((place, panic.to_string()));
    }));
    Some(folder.into())
});

/// A panic ends the process, unless `SAMPAN_FUZZ_FINDINGS` names a folder. That then gets the
/// shortest input for each place that panics, so that one shallow fault does not hide the others.
pub fn try_on(body: fn(&[u8]), input: &[u8]) {
    let Some(folder) = &*FINDINGS else { return body(input) };
    drop(panic::catch_unwind(|| body(input)));
    let panics = std::mem::take(&mut *PANICS.lock().unwrap());
    let Some((place, message)) = panics.first() else { return };
    let file = folder.join(format!("panic-{place}"));
    if !file.metadata().is_ok_and(|known| known.len() <= input.len() as u64) {
        eprintln!("{}: {message}", file.display());
        fs::write(file, input).expect("a folder for findings");
    }
}
