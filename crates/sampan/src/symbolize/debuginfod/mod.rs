//! Downloads binaries and debug files from the servers in `DEBUGINFOD_URLS`.
//!
//! The cache and the variables are those of elfutils' client, so gdb and perf share the downloads.

mod cache;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use sampan_files::open_regular;
use ureq::tls::{RootCerts, TlsConfig};

use self::cache::Cache;
use super::debug_files::hex;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_LARGEST: u64 = 8 << 30;
const DEFAULT_LONGEST: Duration = Duration::from_secs(600);
/// A longer build id is no hash, and would not fit in a file name.
const LONGEST_ID: usize = 64;

static CLIENT: LazyLock<Option<Client>> = LazyLock::new(Client::from_environment);

/// The `debuginfo` or `executable` with a build id. The caller checks that it has that id.
pub(super) fn fetch(build_id: &[u8], kind: &str) -> Option<File> {
    let client = CLIENT.as_ref().filter(|_| (1..=LONGEST_ID).contains(&build_id.len()))?;
    client.fetch(&hex(build_id), kind)
}

struct Server {
    url: String,
    /// A server that did not answer is not asked again, or each binary would wait for it.
    down: AtomicBool,
}

struct Client {
    servers: Vec<Server>,
    cache: Option<Cache>,
    agent: ureq::Agent,
    /// How long a server may stay silent.
    timeout: Duration,
    largest: u64,
}

impl Client {
    fn from_environment() -> Option<Self> {
        let urls = std::env::var("DEBUGINFOD_URLS").ok()?;
        // The list may also hold words that set a policy for signatures.
        let urls = urls.split_whitespace().filter(|word| !word.starts_with("ima:"));
        let servers: Vec<_> = urls.map(Server::new).collect();
        if servers.is_empty() {
            return None;
        }
        let number = |name| {
            std::env::var(name).ok()?.trim().parse::<u64>().ok().filter(|&number| number > 0)
        };
        let seconds =
            |name| number(name).map(|seconds| Duration::from_secs(seconds.min(u32::MAX.into())));
        let timeout = seconds("DEBUGINFOD_TIMEOUT").unwrap_or(DEFAULT_TIMEOUT);
        // rustls's default provider, aws-lc-rs, is a large C library and slow to build.
        #[allow(deprecated)]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("sampan/", env!("CARGO_PKG_VERSION")))
            .timeout_global(Some(seconds("DEBUGINFOD_MAXTIME").unwrap_or(DEFAULT_LONGEST)));
        let largest = number("DEBUGINFOD_MAXSIZE").unwrap_or(DEFAULT_LARGEST);
        let (cache, agent) = (Cache::from_environment(), config.build().into());
        Some(Client { servers, cache, agent, timeout, largest })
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
        let mut all_answered = true;
        for server in &self.servers {
            let url = format!("{}/buildid/{id}/{kind}", server.url);
            let outcome = match server.down.load(Ordering::Relaxed) {
                true => Err(io::ErrorKind::TimedOut.into()),
                false => self.download(url, download.reopen().ok()?),
            };
            match outcome.map_err(|error| error.kind()) {
                Ok(()) => {
                    let file = download.reopen().ok();
                    path.and_then(|path| download.persist(path).ok());
                    return file;
                }
                Err(io::ErrorKind::NotFound) => {}
                Err(kind) => {
                    all_answered = false;
                    server.down.fetch_or(kind != io::ErrorKind::InvalidData, Ordering::Relaxed);
                }
            }
            download.as_file().set_len(0).ok()?;
        }
        path.filter(|_| all_answered).and_then(|path| download.persist(path).ok());
        None
    }

    /// The transfer runs on a thread of its own, so that one that stalls can be left behind while
    /// a long one that makes progress goes on.
    fn download(&self, url: String, mut file: File) -> io::Result<()> {
        let (sender, pieces) = mpsc::sync_channel(4);
        let agent = self.agent.clone();
        std::thread::Builder::new().name("debuginfod".into()).spawn(move || {
            let transfer = || {
                let mut body = request(&agent, &url)?;
                loop {
                    let mut piece = Vec::new();
                    let count = body.by_ref().take(16 << 10).read_to_end(&mut piece)?;
                    if sender.send(Ok(piece)).is_err() || count == 0 {
                        return Ok(());
                    }
                }
            };
            transfer().or_else(|error: io::Error| sender.send(Err(error)))
        })?;
        let mut size = 0;
        loop {
            let piece =
                pieces.recv_timeout(self.timeout).map_err(|_| io::ErrorKind::TimedOut)??;
            // A login page must not end up in the cache.
            if size == 0 && !piece.starts_with(b"\x7fELF")
                || size + piece.len() as u64 > self.largest
            {
                return Err(io::ErrorKind::InvalidData.into());
            }
            if piece.is_empty() {
                return Ok(());
            }
            size += piece.len() as u64;
            file.write_all(&piece)?;
        }
    }
}

impl Server {
    fn new(url: &str) -> Self {
        let url = url.trim_end_matches('/');
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        Server { url, down: AtomicBool::new(false) }
    }
}

fn request(agent: &ureq::Agent, url: &str) -> io::Result<Box<dyn Read>> {
    if let Some(path) = url.strip_prefix("file://") {
        return Ok(Box::new(open_regular(path.as_ref()).ok_or(io::ErrorKind::NotFound)?));
    }
    match agent.get(url).call() {
        Ok(response) => Ok(Box::new(response.into_body().into_reader())),
        Err(ureq::Error::StatusCode(404)) => Err(io::ErrorKind::NotFound.into()),
        Err(ureq::Error::StatusCode(_)) => Err(io::ErrorKind::InvalidData.into()),
        Err(error) => Err(io::Error::other(error)),
    }
}
