//! Reads text line by line, with any line ending. It is UTF-8, unless a byte-order mark says UTF-16.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use sampan_data::limits::LONGEST_STACK_TEXT;

const BUFFER_SIZE: usize = 1 << 16;

pub(super) struct Lines<'a> {
    input: BufReader<DecodeReaderBytes<&'a mut dyn Read, Vec<u8>>>,
    line: Vec<u8>,
    /// The latest line ended in a carriage return, to which a line feed may still belong.
    after_return: bool,
}

impl<'a> Lines<'a> {
    pub(super) fn new(input: &'a mut dyn Read) -> Self {
        // Bytes that are not UTF-8 must pass unchanged, so that different names stay different.
        let input = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(input);
        let input = BufReader::with_capacity(BUFFER_SIZE, input);
        Self { input, line: Vec::new(), after_return: false }
    }

    /// The next line without its ending. Input may be endless, so a line also ends once it holds a
    /// zero byte or is longer than [`LONGEST_STACK_TEXT`].
    pub(super) fn next(&mut self) -> io::Result<Option<&[u8]>> {
        self.line.clear();
        while self.line.len() <= LONGEST_STACK_TEXT {
            let bytes = match self.input.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                bytes => bytes?,
            };
            if bytes.is_empty() {
                return Ok(Some(&self.line[..]).filter(|line| !line.is_empty()));
            } else if std::mem::take(&mut self.after_return) && bytes[0] == b'\n' {
                self.input.consume(1);
                continue;
            }
            let end = memchr::memchr3(b'\n', b'\r', 0, bytes);
            let (len, ending) = (end.unwrap_or(bytes.len()), end.map(|end| bytes[end]));
            self.line.extend_from_slice(&bytes[..len]);
            self.input.consume(len + usize::from(ending.is_some()));
            if let Some(ending) = ending {
                self.after_return = ending == b'\r';
                self.line.extend((ending == 0).then_some(0));
                break;
            }
        }
        Ok(Some(&self.line))
    }
}
