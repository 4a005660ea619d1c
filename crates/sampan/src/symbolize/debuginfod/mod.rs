//! Downloads binaries and debug files from the servers in `DEBUGINFOD_URLS`.
//!
//! The cache and the variables are those of elfutils' client, so gdb and perf share the downloads.

mod cache;
mod server;
mod settings;

use std::fs::{self, File};
use std::path::Path;
use std::sync::OnceLock;

use sampan_data::{Warning, warning};

use self::cache::Cache;
use self::server::{Failure, Server};
use self::settings::Settings;
use super::debug_files::hex;

/// A longer build id is no hash, and would not fit in a file name.
const LONGEST_ID: usize = 64;

static CLIENT: OnceLock<Option<Client>> = OnceLock::new();

/// The `debuginfo` or `executable` with a build id. The caller checks that it has that id.
pub(super) fn fetch(build_id: &[u8], kind: &str) -> Option<File> {
    let client = CLIENT.get_or_init(Client::from_environment).as_ref();
    client.filter(|_| (1..=LONGEST_ID).contains(&build_id.len()))?.fetch(&hex(build_id), kind)
}

/// One for each server that failed to give a file which no other one had.
pub(super) fn warnings() -> impl Iterator<Item = Warning> {
    let servers = CLIENT.get().into_iter().flatten().flat_map(|client| &client.servers);
    servers.filter_map(|(server, failure)| {
        let (name, (problem, cure)) = (server.name(), failure.get()?.describe());
        Some(warning!(MissingNames, "{name} {problem}, so some code may lack names; {cure}."))
    })
}

/// Has `tell` called with a sentence, once for each server, when a download keeps a result waiting.
pub fn on_slow_download(tell: fn(&str)) {
    server::ON_DELAY.get_or_init(|| tell);
}

struct Client {
    /// Each with the first of its failures that cost a file.
    servers: Vec<(Server, OnceLock<Failure>)>,
    cache: Option<Cache>,
    settings: Settings,
}

impl Client {
    fn from_environment() -> Option<Self> {
        let urls = std::env::var("DEBUGINFOD_URLS").ok()?;
        // The list may also hold words that set a policy for signatures.
        let urls = urls.split_whitespace().filter(|word| !word.starts_with("ima:"));
        let servers: Vec<_> = urls.map(|url| (Server::new(url), OnceLock::new())).collect();
        (!servers.is_empty()).then(|| Client {
            servers,
            cache: Cache::from_environment(),
            settings: Settings::from_environment(),
        })
    }

    fn fetch(&self, id: &str, kind: &str) -> Option<File> {
        let path = self.cache.as_ref().map(|cache| cache.path(id, kind));
        if let Some((cache, path)) = self.cache.as_ref().zip(path.as_ref()) {
            // Using a file comes first, so that cleaning does not take the one that is wanted.
            let known = cache.use_file(path);
            cache.clean_if_due();
            if known.is_some() || cache.remembers_miss(path) {
                return known;
            }
        }
        // Without a cache that can be written, the download serves this run alone.
        let folder = path.as_deref().and_then(Path::parent);
        let folder = folder.filter(|it| cache::is_own(it) && fs::create_dir_all(it).is_ok());
        let in_cache = folder.and_then(|folder| tempfile::NamedTempFile::new_in(folder).ok());
        let path = path.as_ref().filter(|_| in_cache.is_some());
        let download = in_cache.or_else(|| tempfile::NamedTempFile::new().ok())?;
        let (wanted, mut failures) = (format!("buildid/{id}/{kind}"), Vec::new());
        for (server, first_failure) in &self.servers {
            match server.download(&wanted, download.as_file(), &self.settings) {
                Ok(()) => {
                    let file = download.reopen().ok();
                    path.and_then(|path| download.persist(path).ok());
                    return file;
                }
                Err(Failure::NotFound) => {}
                Err(failure) => failures.push((first_failure, failure)),
            }
        }
        // An empty file says that no server has it.
        if failures.is_empty() && download.as_file().set_len(0).is_ok() {
            path.and_then(|path| download.persist(path).ok());
        }
        failures.into_iter().for_each(|(first, failure)| _ = first.set(failure));
        None
    }
}
