//! Reads text line by line, in UTF-8 or UTF-16 and with any line ending.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use sampan_data::limits::LONGEST_STACK_TEXT;

const BUFFER_SIZE: usize = 1 << 16;

pub(super) struct Lines<'a> {
    input: BufReader<Box<dyn Read + 'a>>,
    line: Vec<u8>,
    /// The latest line ended in a carriage return, to which a line feed may still belong.
    after_return: bool,
}

impl<'a> Lines<'a> {
    pub(super) fn new(mut input: impl Read + 'a) -> io::Result<Self> {
        let mut start = Vec::new();
        input.by_ref().take(2).read_to_end(&mut start)?;
        let decode: Option<fn([u8; 2]) -> u16> = match start[..] {
            [0xff, 0xfe] | [1..=255, 0] => Some(u16::from_le_bytes),
            [0xfe, 0xff] | [0, 1..=255] => Some(u16::from_be_bytes),
            _ => None,
        };
        let input = Cursor::new(start).chain(input);
        let input: Box<dyn Read> = match decode {
            Some(decode) => Box::new(Utf16 { input, decode, held: None, text: Cursor::default() }),
            None => Box::new(input),
        };
        let input = BufReader::with_capacity(BUFFER_SIZE, input);
        Ok(Self { input, line: Vec::new(), after_return: false })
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

/// Gives UTF-16 as UTF-8.
struct Utf16<R> {
    input: R,
    decode: fn([u8; 2]) -> u16,
    /// The first half of a pair, with which the latest piece ended.
    held: Option<u16>,
    text: Cursor<String>,
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.text.fill_buf()?.is_empty() {
            let mut bytes = Vec::new();
            self.input.by_ref().take(BUFFER_SIZE as u64).read_to_end(&mut bytes)?;
            let units = bytes.as_chunks().0.iter().copied().map(self.decode);
            let mut units: Vec<u16> = self.held.take().into_iter().chain(units).collect();
            let may_go_on = bytes.len() == BUFFER_SIZE;
            self.held = units.pop_if(|last| may_go_on && (0xd800..0xdc00).contains(last));
            self.text = Cursor::new(String::from_utf16_lossy(&units));
        }
        self.text.read(out)
    }
}
