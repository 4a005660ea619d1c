//! Opens an input and tells its format by its content.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use sampan_data::{Marker, Metadata, Names, Reader, Record};
use sampan_files::{open_input, untrusted_uid_of};
use tempfile::SpooledTempFile;

use crate::lock::lock;
use crate::{Error, ErrorKind, Profile, Result};

/// How much of a pipe's copy stays in memory.
const SPOOL_SIZE: usize = 4 << 20;

pub(super) struct InputFile {
    /// What messages call it.
    pub(super) name: String,
    /// The device and inode of a regular file.
    pub(super) identity: Option<(u64, u64)>,
    /// If we are root, the other user who could have written it.
    pub(super) untrusted_uid: Option<u32>,
    /// The bytes that tell the format. They have been taken from `rest`.
    start: Vec<u8>,
    rest: Rest,
}

enum Rest {
    File(File),
    Pipe(Box<dyn Read + Send>),
}

impl InputFile {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let failed = |cause: io::Error| unreadable(&name, cause.into());
        let mut file = open_input(path).map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        if metadata.is_dir() {
            // `perf record --kcore` puts its recording in a folder, beside a copy of the kernel.
            if path.join("data").is_file() && !path.join("data.0").exists() {
                return Self::open(&path.join("data"));
            }
            // The reader of perf.data knows what to advise for any other.
            Reader::open(path).map_err(|error| unreadable(&name, error))?;
        }
        let start = read_start(&mut file, &name)?;
        let identity = metadata.is_file().then(|| (metadata.dev(), metadata.ino()));
        let rest = if metadata.is_file() { Rest::File(file) } else { Rest::Pipe(Box::new(file)) };
        let untrusted_uid = identity.and(untrusted_uid_of(&metadata));
        Ok(Self { name, identity, untrusted_uid, start, rest })
    }

    pub(super) fn read(mut input: impl Read + Send + 'static) -> Result<Self> {
        let name = "the input".to_owned();
        let start = read_start(&mut input, &name)?;
        let rest = Rest::Pipe(Box::new(input));
        Ok(Self { name, identity: None, untrusted_uid: None, start, rest })
    }

    /// Text has no signature, so it is whatever does not start as a perf.data does.
    pub(super) fn may_be_folded(&self) -> bool {
        !sampan_data::may_be_recording(&self.start)
    }

    pub(super) fn into_folded(self) -> Result<Profile> {
        match self.rest {
            Rest::File(file) => read_folded(self.start, file, &self.name),
            Rest::Pipe(pipe) => read_folded(self.start, pipe, &self.name),
        }
    }

    pub(super) fn into_reader(self) -> Result<Reader> {
        let reader = match self.rest {
            Rest::File(file) => Reader::from_seekable(file),
            Rest::Pipe(pipe) => Reader::from_read(Cursor::new(self.start).chain(pipe)),
        };
        reader.map_err(|error| unreadable(&self.name, error))
    }

    /// Also gives the names that the recording carries. They follow their samples, so such a recording is read twice.
    pub(super) fn into_reader_and_names(self) -> Result<(Reader, Vec<Names>)> {
        let Self { name, start, rest, .. } = self;
        let read = match rest {
            Rest::File(file) => file.try_clone().map_err(Into::into).and_then(|again| {
                with_names(Reader::from_seekable(file)?, || Reader::from_seekable(again))
            }),
            Rest::Pipe(pipe) => pipe_with_names(Cursor::new(start).chain(pipe)),
        };
        read.map_err(|error| unreadable(&name, error))
    }
}

/// Whether sampan wrote the recording. Its marker always names the architecture.
pub(super) fn carries_names(metadata: &Metadata) -> bool {
    metadata.property(Marker::ARCH).is_some()
}

fn with_names(
    reader: Reader,
    again: impl FnOnce() -> sampan_data::Result<Reader>,
) -> sampan_data::Result<(Reader, Vec<Names>)> {
    if !carries_names(reader.metadata()) {
        return Ok((reader, Vec::new()));
    }
    let mut all = Vec::new();
    for record in reader {
        if let Record::Names(names) = record? {
            all.push(names);
        }
    }
    Ok((again()?, all))
}

fn pipe_with_names(
    mut pipe: impl Read + Send + 'static,
) -> sampan_data::Result<(Reader, Vec<Names>)> {
    let mut header = Vec::new();
    pipe.by_ref().take(16).read_to_end(&mut header)?;
    // Its second word is its size.
    let is_pipe_mode =
        [16u64.to_le_bytes(), 16u64.to_be_bytes()].iter().any(|size| header.ends_with(size));
    let mut pipe = Cursor::new(header).chain(pipe);
    if !is_pipe_mode {
        let mut copy = tempfile::tempfile().map_err(no_copy)?;
        io::copy(&mut pipe, &mut copy).map_err(no_copy)?;
        let reader = Reader::from_seekable(copy.try_clone()?)?;
        return with_names(reader, || Reader::from_seekable(copy));
    }
    let copy = Arc::new(Mutex::new(Some(SpooledTempFile::new(SPOOL_SIZE))));
    let take = || lock(&copy).take();
    let read = with_names(Reader::from_read(Copying { pipe, copy: copy.clone() })?, || {
        let mut copy = take().ok_or_else(|| no_copy(io::ErrorKind::NotFound.into()))?;
        copy.rewind()?;
        Reader::from_read(copy)
    });
    // Another tool's recording is read once, as it arrives.
    take();
    read
}

/// Copies what is read, until the copy is taken away.
struct Copying<R> {
    pipe: R,
    copy: Arc<Mutex<Option<SpooledTempFile>>>,
}

impl<R: Read> Read for Copying<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.pipe.read(buffer)?;
        if let Some(copy) = &mut *lock(&self.copy) {
            copy.write_all(&buffer[..len]).map_err(no_copy)?;
        }
        Ok(len)
    }
}

fn no_copy(error: io::Error) -> io::Error {
    let message =
        format!("cannot make a temporary copy: {error}; name the file itself, or set TMPDIR");
    io::Error::new(error.kind(), message)
}

fn read_start(input: &mut impl Read, name: &str) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    input.take(8).read_to_end(&mut start).map_err(|cause| unreadable(name, cause.into()))?;
    Ok(start)
}

fn read_folded(start: Vec<u8>, rest: impl Read, name: &str) -> Result<Profile> {
    let is_control = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    let is_binary = start.iter().any(|byte| is_control(byte) && *byte != 0)
        || [&b"\x28\xb5\x2f\xfd"[..], b"\xfd7z"].iter().any(|magic| start.starts_with(magic));
    // The reader of perf.data knows what to advise for an archive or a program.
    if is_binary && let Err(error) = Reader::from_read(Cursor::new(start.clone())) {
        return Err(unreadable(name, error));
    }
    let read = Profile::from_folded_or(start.chain(rest), |line, problem| match line {
        1 => format!(
            "not a recording, nor folded stacks (in line 1, {problem}); make one with `sampan record` or `perf record`"
        ),
        _ => sampan_profile::bad_folded_line(line, problem),
    });
    read.map_err(|error| match error.io_error() {
        Some(_) => unreadable(name, io::Error::from(error).into()),
        None => Error::new(error.kind(), format!("cannot read {name}: {error}")),
    })
}

pub(super) fn unreadable(name: &str, error: sampan_data::Error) -> Error {
    match error {
        sampan_data::Error::Io(cause) => {
            let cure = match cause.kind() {
                io::ErrorKind::PermissionDenied if cause.raw_os_error().is_some() => {
                    "a recording is private to whoever made it, so read it as that user"
                }
                _ => "name the file of a recording, or make one with `sampan record`",
            };
            let error = Error::io(format_args!("read {name}"), cause);
            if error.kind() == ErrorKind::Exhausted { error } else { error.cure(cure) }
        }
        sampan_data::Error::Unsupported(reason) => {
            Error::new(ErrorKind::Unsupported, format!("cannot read {name}: {reason}"))
        }
        other => Error::new(ErrorKind::InvalidData, format!("cannot read {name}: {other}")),
    }
}
