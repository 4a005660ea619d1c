//! Where a command's data goes.

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sampan::internal::os::{Destination, is_recording, read_start};
use sampan::{Format, Profile, WriteOptions};

use crate::failure::{Failure, Outcome};

const BUFFER_SIZE: usize = 128 * 1024;

/// Standard output, or a file that is replaced only once all of it has been written.
pub(crate) struct Output {
    name: String,
    how: WriteMode,
}

enum WriteMode {
    Stdout,
    /// A device, a pipe, or a file that cannot be replaced.
    InPlace(Stream),
    /// With the mode of the new file.
    Replace(Box<Destination>, u32),
    Stream(Stream),
}

/// A file that is written in place, so that others can follow it. It keeps what it held until the first write.
pub(crate) struct Stream {
    file: File,
    /// Whether the old contents have yet to be truncated.
    is_stale: bool,
}

impl Stream {
    pub(crate) fn open(path: &Path) -> Outcome<Self> {
        refuse_recording(path)?;
        let opened =
            Destination::behind(path).and_then(|mut destination| Self::at(&mut destination));
        opened.map_err(|error| unwritable(path, error))
    }

    /// As [`open`](Self::open), but the file keeps what it holds.
    pub(crate) fn append(path: &Path) -> Outcome<Self> {
        Ok(Self { is_stale: false, ..Self::open(path)? })
    }

    fn at(destination: &mut Destination) -> io::Result<Self> {
        // A path such as /dev/fd/3 is a file that the shell opened, and may hold a log or the command's output, so it
        // is not truncated.
        let is_descriptor = destination.is_descriptor();
        let standard = destination.existing().filter(|_| is_descriptor).and_then(standard_stream);
        let file = standard.map_or_else(|| destination.open(true), Ok)?;
        Ok(Self { file, is_stale: !is_descriptor })
    }

    fn drop_stale(&mut self) {
        if std::mem::take(&mut self.is_stale) {
            // Only a regular file can be emptied, and only a regular file needs it.
            let _ = self.file.set_len(0);
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.drop_stale();
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Standard output or error, if it is `file`. Reopening it would not share the shell's file offset.
fn standard_stream(file: &Metadata) -> Option<File> {
    let is_it = |stream: &File| {
        stream.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (file.dev(), file.ino()))
    };
    let streams = [io::stdout().as_fd(), io::stderr().as_fd()].map(|fd| fd.try_clone_to_owned());
    streams.into_iter().flatten().map(File::from).find(is_it)
}

fn refuse_recording(path: &Path) -> Outcome<()> {
    if read_start(path, None, 8).is_some_and(|start| is_recording(&start)) {
        return Err(Failure::wrong_call(format_args!(
            "{} is a recording, which this output would spoil; give the output another name, or use `sampan convert` to write a recording",
            path.display()
        )));
    }
    Ok(())
}

/// Whether a file written at one path would take the place of one written at the other.
pub(crate) fn is_same_destination(one: &Path, other: &Path) -> bool {
    match (Destination::behind(one), Destination::behind(other)) {
        (Ok(one), Ok(other)) => one.is_same(&other),
        _ => one == other,
    }
}

fn unwritable(path: &Path, error: io::Error) -> Failure {
    Failure::new(sampan::Error::unwritable(path, error))
}

impl Output {
    /// Checks that `path` can be written, harming nothing. No path, or `-`, is standard output.
    pub(crate) fn open(path: Option<&Path>) -> Outcome<Self> {
        let Some(path) = path.filter(|path| path.as_os_str() != "-") else {
            return Ok(Self { name: "standard output".into(), how: WriteMode::Stdout });
        };
        refuse_recording(path)?;
        let name = path.display().to_string();
        let how = WriteMode::open(path).map_err(|error| unwritable(path, error))?;
        Ok(Self { name, how })
    }

    /// As [`open`](Self::open), for output that appears bit by bit.
    pub(crate) fn stream(path: Option<&Path>) -> Outcome<Self> {
        match path.filter(|path| path.as_os_str() != "-") {
            Some(path) => Ok(Self {
                name: path.display().to_string(),
                how: WriteMode::Stream(Stream::open(path)?),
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
        self.write(&mut |out| profile.write(format, options, out).map_err(io::Error::from))
    }

    /// Has `produce` write the whole output.
    pub(crate) fn write(
        self,
        produce: &mut dyn FnMut(&mut dyn Write) -> io::Result<()>,
    ) -> Outcome<()> {
        let mut buffered = |out: &mut dyn Write| {
            let mut out = BufWriter::with_capacity(BUFFER_SIZE, out);
            produce(&mut out).and_then(|()| out.flush())
        };
        let written = match self.how {
            WriteMode::Stdout => buffered(&mut io::stdout().lock()),
            WriteMode::Stream(mut stream) => buffered(&mut stream),
            WriteMode::InPlace(mut stream) => {
                // The output may be empty.
                stream.drop_stale();
                buffered(&mut stream)
            }
            WriteMode::Replace(destination, mode) => {
                destination.create_pending(mode).and_then(|(mut draft, mut file)| {
                    buffered(&mut file).and_then(|()| draft.replace())
                })
            }
        };
        written.map_err(|error| Failure::io(format_args!("write {}", self.name), error))
    }
}

impl WriteMode {
    fn open(path: &Path) -> io::Result<Self> {
        let mut destination = Destination::behind(path)?;
        let mode = destination.existing().map(MetadataExt::mode);
        let existing = mode.map(|_| Stream::at(&mut destination)).transpose()?;
        let mode = mode.unwrap_or(0o666);
        // The temporary file is only a test of permission. Kept until the end of a recording, it would be left behind
        // by SIGKILL.
        match (existing, (!destination.is_stream()).then(|| destination.create_pending(mode))) {
            (None, Some(Err(error))) => Err(error),
            (Some(file), None) => Ok(Self::InPlace(file)),
            (Some(file), Some(Err(error))) => match error.kind() {
                io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
                    Ok(Self::InPlace(file))
                }
                _ => Err(error),
            },
            _ => Ok(Self::Replace(destination.into(), mode)),
        }
    }
}
