//! One server: the transfer of a file from it, and how it has failed so far.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant};

use flate2::read::MultiGzDecoder;
use sampan_files::open_regular;

use super::settings::Settings;

/// How long a download may take before the user is told of it.
const PATIENCE: Duration = Duration::from_secs(2);
/// After so many files in a row without an answer a server is not asked again, or each binary would wait for it.
const MOST_UNANSWERED: u32 = 2;

pub(super) static ON_DELAY: OnceLock<fn(&str)> = OnceLock::new();

/// Why a file was not downloaded.
pub(super) enum Failure {
    NotFound,
    Silent,
    Broken(String),
    Status(u16),
    NotElf,
    TooLarge,
    TooSlow,
    NotSaved(String),
}

impl Failure {
    /// What the server did, and the cure.
    pub fn describe(&self) -> (String, &'static str) {
        let check = "check DEBUGINFOD_URLS";
        match self {
            Self::Silent => ("did not answer in time".into(), "raise DEBUGINFOD_TIMEOUT"),
            Self::Broken(cause) => (format!("failed ({cause})"), check),
            Self::Status(status @ (401 | 403)) => {
                (format!("answered {status}"), "give credentials in DEBUGINFOD_HEADERS_FILE")
            }
            Self::Status(status) => (format!("answered {status}"), "try again later"),
            Self::NotFound | Self::NotElf => ("sent something that is no binary".into(), check),
            Self::TooSlow => ("took too long over a file".into(), "raise DEBUGINFOD_MAXTIME"),
            Self::NotSaved(cause) => (
                format!("sent a file that could not be saved ({cause})"),
                "check DEBUGINFOD_CACHE_PATH",
            ),
            Self::TooLarge => ("has a file that is too large".into(), "raise DEBUGINFOD_MAXSIZE"),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Broken(error.to_string())
    }
}

pub(super) struct Server {
    url: String,
    /// How many of the latest files it gave no answer for.
    unanswered: AtomicU32,
    has_delayed: AtomicBool,
}

impl Server {
    pub fn new(url: &str) -> Self {
        let url = url.trim_end_matches('/');
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        Server { url, unanswered: AtomicU32::new(0), has_delayed: AtomicBool::new(false) }
    }

    /// Recordings store warnings, so those leave out the password or token that a URL may hold.
    pub fn name(&self) -> String {
        let address = self.url.rsplit_once('@').map_or(&*self.url, |(_, address)| address);
        let address = address.split_once("://").map_or(address, |(_, address)| address);
        let host = address.split(['/', '?']).next().filter(|host| !host.is_empty());
        host.map_or("A debuginfod server".to_owned(), |host| {
            format!("The debuginfod server {host}")
        })
    }

    /// Replaces the contents of `file` with those of `path` on the server.
    pub fn download(&self, path: &str, file: &File, settings: &Settings) -> Result<(), Failure> {
        if self.unanswered.load(Relaxed) >= MOST_UNANSWERED {
            return Err(Failure::Silent);
        }
        let start = Instant::now();
        let mut outcome = self.transfer(path, file, settings, start);
        for _ in 0..settings.retries {
            if !matches!(outcome, Err(Failure::Broken(_) | Failure::Status(500..))) {
                break;
            }
            outcome = self.transfer(path, file, settings, start);
        }
        match outcome {
            Err(Failure::Silent | Failure::Broken(_)) => _ = self.unanswered.fetch_add(1, Relaxed),
            _ => self.unanswered.store(0, Relaxed),
        }
        outcome
    }

    fn transfer(
        &self,
        path: &str,
        mut file: &File,
        settings: &Settings,
        start: Instant,
    ) -> Result<(), Failure> {
        let not_saved = |error: io::Error| Failure::NotSaved(error.to_string());
        file.set_len(0).and_then(|()| io::Seek::rewind(&mut file)).map_err(not_saved)?;
        let pieces = request_in_background(format!("{}/{path}", self.url), settings.clone())?;
        let (mut latest, mut size) = (Instant::now(), 0);
        loop {
            if start.elapsed() >= PATIENCE && !self.has_delayed.swap(true, Relaxed) {
                let cure = "to do without, empty DEBUGINFOD_URLS";
                let message =
                    format!("{} is slow, and the result waits for it; {cure}.", self.name());
                ON_DELAY.get().inspect(|tell| tell(&message));
            }
            settings.longest.checked_sub(start.elapsed()).ok_or(Failure::TooSlow)?;
            let left = settings.timeout.checked_sub(latest.elapsed()).ok_or(Failure::Silent)?;
            let piece = match pieces.recv_timeout(left.min(PATIENCE)) {
                Err(mpsc::RecvTimeoutError::Timeout) => continue,
                piece => piece.map_err(io::Error::other)??,
            };
            // A login page must not end up in the cache.
            if size == 0 && !piece.starts_with(b"\x7fELF") {
                return Err(Failure::NotElf);
            }
            size += piece.len() as u64;
            if size > settings.largest {
                return Err(Failure::TooLarge);
            }
            if piece.is_empty() {
                return Ok(());
            }
            file.write_all(&piece).map_err(not_saved)?;
            latest = Instant::now();
        }
    }
}

/// Gives the pieces of a file, and then an empty one. The transfer has a thread of its own, so that
/// one that stalls can be left behind while a long one that makes progress goes on.
fn request_in_background(
    url: String,
    settings: Settings,
) -> io::Result<mpsc::Receiver<Result<Vec<u8>, Failure>>> {
    let (sender, pieces) = mpsc::sync_channel(4);
    std::thread::Builder::new().name("debuginfod".into()).spawn(move || {
        let transfer = || {
            let mut body = request(&url, &settings)?;
            loop {
                let mut piece = Vec::new();
                let count = body.by_ref().take(16 << 10).read_to_end(&mut piece)?;
                if sender.send(Ok(piece)).is_err() || count == 0 {
                    return Ok(());
                }
            }
        };
        transfer().or_else(|failure: Failure| sender.send(Err(failure)))
    })?;
    Ok(pieces)
}

fn request(url: &str, settings: &Settings) -> Result<Box<dyn Read>, Failure> {
    if let Some(path) = url.strip_prefix("file://") {
        return Ok(Box::new(open_regular(path.as_ref()).ok_or(Failure::NotFound)?));
    }
    let mut request = settings.agent.get(url).header("Accept-Encoding", "gzip");
    for (name, value) in &settings.headers {
        request = request.header(name, value);
    }
    let response = request.call().map_err(|error| match error {
        ureq::Error::StatusCode(404) => Failure::NotFound,
        ureq::Error::StatusCode(status) => Failure::Status(status),
        ureq::Error::BadUri(_) => Failure::Broken("its URL is malformed".into()),
        error => Failure::Broken(error.to_string()),
    })?;
    let is_packed = response.headers().get("Content-Encoding").is_some_and(|it| it == "gzip");
    let body = response.into_body().into_reader();
    Ok(if is_packed { Box::new(MultiGzDecoder::new(body)) } else { Box::new(body) })
}
