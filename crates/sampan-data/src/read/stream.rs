//! Cuts the data of a recording into records, through compression and past raw payloads.

use std::io::{self, Read, Take};

use super::Flaw;
use super::decompress::Decompressor;
use super::interpret::Interpreter;
use super::window::{RawRecord, Window};
use crate::format::{feature, kind};
use crate::{Record, Result};

/// The formats of every tracepoint of a kernel take a few megabytes, and its symbols some more.
const MAX_TRACING_DATA: u64 = 128 << 20;

pub(super) struct Stream {
    input: Take<Box<dyn Read + Send>>,
    window: Window,
    /// The stream within the compressed records, once one has been seen.
    packed: Option<(Decompressor, Window)>,
    /// How many records have come out of it.
    unpacked_records: u64,
    pub interpreter: Interpreter,
    pub ended: bool,
}

impl Stream {
    /// Reads `size` bytes of records, or else to the end.
    pub fn new(input: Box<dyn Read + Send>, size: Option<u64>, interpreter: Interpreter) -> Self {
        let window = Window::new(interpreter.description.order);
        Self {
            input: input.take(size.unwrap_or(u64::MAX)),
            window,
            packed: None,
            unpacked_records: 0,
            interpreter,
            ended: false,
        }
    }

    pub fn next(&mut self) -> Result<Option<Record>> {
        while !self.ended {
            if self.interpreter.is_past_limit {
                self.ended = true;
                break;
            }
            if let Some((decompressor, window)) = &mut self.packed {
                if let Some(frame) = window.take() {
                    self.unpacked_records += 1;
                    match self.interpreter.interpret(frame) {
                        Some(record) => return Ok(Some(record)),
                        None => continue,
                    }
                } else if window.is_garbage() {
                    self.end(Some(impossible_size()));
                    break;
                }
                let checked = decompressor.so_far().check(self.unpacked_records);
                checked.inspect_err(|_| self.ended = true)?;
                match window.refill(|room| decompressor.read(room)) {
                    Ok(0) => {}
                    Ok(_) => continue,
                    Err(error) => {
                        self.end(Some(Flaw::Unreadable(format!("zstd: {error}"))));
                        break;
                    }
                }
            }
            if let Some(record) = self.step().inspect_err(|_| self.ended = true)? {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// Deals with one record of the file itself, or reads on.
    fn step(&mut self) -> Result<Option<Record>> {
        let Some(frame) = self.window.take() else { return self.read_on().map(|()| None) };
        let RawRecord { kind, mut body, .. } = frame;
        match kind {
            kind::COMPRESSED | kind::COMPRESSED2 => {
                let size =
                    if kind == kind::COMPRESSED { Ok(body.rest.len() as u64) } else { body.u64() };
                let Ok(payload) = size.and_then(|size| body.take(size)) else {
                    self.end(Some(impossible_size()));
                    return Ok(None);
                };
                let packed = match &mut self.packed {
                    Some(packed) => packed,
                    none => none.insert((Decompressor::new()?, Window::new(body.order))),
                };
                packed.0.feed(payload);
            }
            kind::AUXTRACE => match body.u64() {
                Ok(size) => {
                    let skipped = &mut self.interpreter.skipped;
                    skipped.trace_records += 1;
                    skipped.trace_bytes = skipped.trace_bytes.saturating_add(size);
                    self.payload(size, &mut io::sink())?;
                }
                Err(_) => self.interpreter.count_damaged(),
            },
            // perf puts the data after this record, and simpleperf within it.
            kind::TRACING_DATA if body.rest.len() <= 8 => match body.u32().map(u64::from) {
                Ok(size @ ..=MAX_TRACING_DATA) => {
                    let mut content = Vec::new();
                    if self.payload(size, &mut content)? {
                        self.interpreter.description.add_feature(feature::TRACING_DATA, &content);
                    }
                }
                _ => self.end(Some(impossible_size())),
            },
            _ => return Ok(self.interpreter.interpret(frame)),
        }
        Ok(None)
    }

    fn read_on(&mut self) -> Result<()> {
        if self.window.is_garbage() {
            self.end(Some(impossible_size()));
        } else if self.window.refill(|room| self.input.read(room))? == 0 {
            let whole = self.window.is_empty()
                && self.packed.as_ref().is_none_or(|packed| packed.1.is_empty());
            self.end((!whole).then_some(Flaw::CutShort));
        }
        Ok(())
    }

    /// Passes on bytes that follow a record but are not counted in its size.
    fn payload(&mut self, size: u64, out: &mut dyn io::Write) -> Result<bool> {
        let whole = self.window.pass(size, &mut self.input, out)?;
        if !whole {
            self.end(Some(Flaw::CutShort));
        }
        Ok(whole)
    }

    fn end(&mut self, flaw: Option<Flaw>) {
        self.ended = true;
        let unfinished = self.interpreter.awaits_summary.then_some(Flaw::Unfinished);
        for flaw in flaw.into_iter().chain(unfinished) {
            self.interpreter.description.add_flaw(flaw);
        }
    }
}

fn impossible_size() -> Flaw {
    Flaw::Unreadable("a record has an impossible size".into())
}
