//! Where a command's data and messages go.

use std::fmt::Display;
use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use sampan::{Format, Profile, WriteOptions};
use tempfile::NamedTempFile;

use crate::failure::{Failure, Outcome};

const BUFFER_SIZE: usize = 128 * 1024;

/// Prints a message on standard error. Names in it cannot reach the terminal as control characters.
pub(crate) fn say(message: impl Display) {
    let lines: Vec<_> = message.to_string().lines().map(printable).collect();
    // With standard error gone, there is nobody left to tell.
    let _ = io::stderr().write_all(format!("sampan: {}\n", lines.join("\n")).as_bytes());
}

/// `text` with its control characters spelled out.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

/// Whether the environment allows colour on a terminal.
pub(crate) fn wants_color() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|kind| kind != "dumb")
}

/// Adds colour and a width to `options` if `stream` is a terminal.
pub(crate) fn for_terminal(options: WriteOptions, stream: impl AsFd) -> WriteOptions {
    let Ok(size) = rustix::termios::tcgetwinsize(stream) else { return options };
    let options = options.color(wants_color());
    if size.ws_col == 0 { options } else { options.width(size.ws_col.into()) }
}

/// Standard output, or a file that is replaced only once all of it has been written.
pub(crate) struct Output {
    name: String,
    sink: Sink,
}

enum Sink {
    Stdout,
    /// A device, a pipe, or a file that cannot be replaced.
    InPlace(File),
    Replace(NamedTempFile, PathBuf),
    Stream(Stream),
}

/// A file that others can follow as it grows. It keeps what it held until the first write.
pub(crate) struct Stream {
    file: File,
    emptied: bool,
}

impl Stream {
    pub(crate) fn open(path: &Path) -> Outcome<Self> {
        let opened = OpenOptions::new().write(true).create(true).truncate(false).open(path);
        Ok(Self { file: opened.map_err(|error| unwritable(path, error))?, emptied: false })
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !std::mem::replace(&mut self.emptied, true) {
            // Only a regular file can be emptied, and only a regular file needs it.
            let _ = self.file.set_len(0);
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn unwritable(path: &Path, error: io::Error) -> Failure {
    let error = sampan_event::Error::io(format_args!("write {}", path.display()), error);
    Failure::new(error.cure("name a file in a folder that exists and that you may write to"))
}

impl Output {
    /// Checks that `path` can be written, harming nothing. No path, or `-`, is standard output.
    pub(crate) fn open(path: Option<&Path>) -> Outcome<Self> {
        let Some(path) = path.filter(|path| path.as_os_str() != "-") else {
            return Ok(Self { name: "standard output".into(), sink: Sink::Stdout });
        };
        let name = path.display().to_string();
        let sink = Sink::open(path).map_err(|error| unwritable(path, error))?;
        Ok(Self { name, sink })
    }

    /// As [`open`](Self::open), for output that appears bit by bit.
    pub(crate) fn stream(path: Option<&Path>) -> Outcome<Self> {
        match path.filter(|path| path.as_os_str() != "-") {
            Some(path) => Ok(Self {
                name: path.display().to_string(),
                sink: Sink::Stream(Stream::open(path)?),
            }),
            None => Self::open(None),
        }
    }

    /// Writes a report on `profile`.
    pub(crate) fn report(
        self,
        profile: &Profile,
        format: Format,
        options: &WriteOptions,
    ) -> Outcome<()> {
        self.write(|out| profile.write(format, options, out).map_err(io::Error::from))
    }

    /// Has `produce` write the whole output.
    pub(crate) fn write(
        self,
        produce: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Outcome<()> {
        let buffered = |sink: &mut dyn Write| {
            let mut out = BufWriter::with_capacity(BUFFER_SIZE, sink);
            produce(&mut out).and_then(|()| out.flush())
        };
        let written = match self.sink {
            Sink::Stdout => buffered(&mut io::stdout().lock()),
            Sink::Stream(mut stream) => buffered(&mut stream),
            Sink::InPlace(mut file) => {
                // Only a regular file can be emptied, and only a regular file needs it.
                let _ = file.set_len(0);
                buffered(&mut file)
            }
            Sink::Replace(mut draft, path) => buffered(draft.as_file_mut())
                .and_then(|()| draft.persist(path).map(drop).map_err(|error| error.error)),
        };
        written.map_err(|error| Failure::io(format_args!("write {}", self.name), error))
    }
}

impl Sink {
    fn open(path: &Path) -> io::Result<Self> {
        if path.starts_with("/dev/fd")
            || path == Path::new("/dev/stdout")
            || path == Path::new("/dev/stderr")
        {
            // Even if that is a regular file, the shell holds it open, and a new file would not take its place.
            return OpenOptions::new().write(true).open(path).map(Self::InPlace);
        }
        let existing = match OpenOptions::new().write(true).open(path) {
            Ok(file) => file,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Self::draft(path.to_owned(), 0o666);
            }
            Err(error) => return Err(error),
        };
        let metadata = existing.metadata()?;
        if !metadata.is_file() {
            return Ok(Self::InPlace(existing));
        }
        Ok(Self::draft(path.canonicalize()?, metadata.mode()).unwrap_or(Self::InPlace(existing)))
    }

    fn draft(path: PathBuf, mode: u32) -> io::Result<Self> {
        let folder =
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let create =
            |draft: &Path| OpenOptions::new().write(true).create_new(true).mode(mode).open(draft);
        Ok(Self::Replace(
            tempfile::Builder::new().prefix(".sampan-").make_in(folder, create)?,
            path,
        ))
    }
}
