//! The compact form of [`Names`], in which each address is told by its difference from the last.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::private::{self, HEADERS_SIZE, NAMES};
use crate::bytes::{Cursor, MAX_RECORD, Output, SizeCheck};
use crate::limits::MOST_INLINED;
use crate::{Definition, Error, NamedAddress, NamedFrame, Names, Result};

/// Sharing is limited so that a damaged record cannot unfold into gigabytes.
const MAX_SHARED_FRAMES: usize = 31;
const MAX_SHARED_PREFIX: usize = 255;

const NO_STRING: u64 = 0;
const NEW_STRING: u64 = 1;
const FIRST_KNOWN_STRING: u64 = 2;

const NO_DEFINITION: u8 = 0;
const IN_OWN_FILE: u8 = 1;
const IN_OTHER_FILE: u8 = 2;

const BAD_REFERENCE: Error = Error::Damaged("a table of names refers to what it does not hold");

pub(super) fn encode(names: &Names, out: &mut Output) -> SizeCheck {
    // Beside the key, a record has its length, the number of addresses and the author.
    let room = MAX_RECORD.saturating_sub(HEADERS_SIZE + names.module.len() + 11);
    let mut rest = &names.addresses[..];
    loop {
        let (mut count, mut bytes, mut definitions) = pack(rest, room, usize::MAX);
        let mut max_string = room;
        while count == 0 && !rest.is_empty() {
            max_string /= 2;
            (count, bytes, definitions) =
                pack(&rest[..1], if max_string == 0 { usize::MAX } else { room }, max_string);
        }
        private::record(NAMES, out, |out| {
            out.counted(&names.module);
            out.varint(count as u64);
            out.bytes.extend_from_slice(&bytes);
            if definitions.iter().any(|&byte| byte != NO_DEFINITION) {
                out.varint(names.untrusted_uid.unwrap_or(0).into());
                out.bytes.extend_from_slice(&definitions);
            } else if let Some(uid) = names.untrusted_uid {
                out.varint(uid.into());
            }
        })?;
        rest = &rest[count..];
        if rest.is_empty() {
            return Ok(());
        }
    }
}

/// Encodes as many of the addresses as fit in `room`, and says how many those are. Their frames'
/// definitions come apart, since they go at the end of the record.
fn pack(addresses: &[NamedAddress], room: usize, max_string: usize) -> (usize, Vec<u8>, Vec<u8>) {
    let (mut bytes, mut definitions) = (Vec::new(), Vec::new());
    let (tail, mut homes) = (&mut Output::native(&mut definitions), StringsOut::default());
    let out = &mut Output::native(&mut bytes);
    let (mut functions, mut files) = (StringsOut::default(), StringsOut::default());
    let origin = NamedAddress::default();
    let mut last = &origin;
    for (count, named) in addresses.iter().enumerate() {
        let start = (out.bytes.len(), tail.bytes.len());
        let step = named.offset.wrapping_sub(last.offset);
        out.difference(step);
        out.difference(named.address.wrapping_sub(last.address).wrapping_sub(step));
        let frames = outer_frames(named);
        let pairs = frames.iter().rev().zip(last.frames.iter().rev());
        let shared = pairs.take(MAX_SHARED_FRAMES).take_while(|(a, b)| a == b).count();
        out.varint(shared as u64);
        out.varint((frames.len() - shared) as u64);
        for frame in &frames[..frames.len() - shared] {
            functions.write(Some(&frame.function), max_string, out);
            files.write(frame.file.as_deref(), max_string, out);
            out.varint(frame.line.map_or(0, |line| u64::from(line) + 1));
            let Some(Definition { file, line }) = &frame.definition else {
                tail.bytes.push(NO_DEFINITION);
                continue;
            };
            if frame.file.as_ref() == Some(file) {
                tail.bytes.push(IN_OWN_FILE);
            } else {
                tail.bytes.push(IN_OTHER_FILE);
                homes.write(Some(file), max_string, tail);
            }
            tail.varint((*line).into());
        }
        if out.bytes.len() + tail.bytes.len() > room {
            bytes.truncate(start.0);
            definitions.truncate(start.1);
            return (count, bytes, definitions);
        }
        last = named;
    }
    (addresses.len(), bytes, definitions)
}

/// With so few frames an address fits in a record once its strings are cut short enough.
fn outer_frames(named: &NamedAddress) -> &[NamedFrame] {
    &named.frames[named.frames.len().saturating_sub(MOST_INLINED)..]
}

#[derive(Default)]
struct StringsOut<'a> {
    known: FxHashMap<&'a str, u64>,
    newest: &'a str,
}

impl<'a> StringsOut<'a> {
    fn write(&mut self, text: Option<&'a str>, max_len: usize, out: &mut Output) {
        let Some(text) = text else { return out.varint(NO_STRING) };
        let text = &text[..text.floor_char_boundary(max_len)];
        if let Some(&reference) = self.known.get(text) {
            return out.varint(reference);
        }
        let pairs = text.bytes().zip(self.newest.bytes()).take(MAX_SHARED_PREFIX);
        let shared = pairs.take_while(|(a, b)| a == b).count();
        out.varint(NEW_STRING);
        out.bytes.push(shared as u8);
        out.counted(&text.as_bytes()[shared..]);
        self.known.insert(text, FIRST_KNOWN_STRING + self.known.len() as u64);
        self.newest = text;
    }
}

pub(super) fn decode(input: &mut Cursor) -> Result<Names> {
    let mut names = Names::new(input.counted()?, Vec::new());
    let (mut functions, mut files) = (Vec::new(), Vec::new());
    let origin = NamedAddress::default();
    let mut own_counts = Vec::new();
    for _ in 0..input.varint()? {
        let last = names.addresses.last().unwrap_or(&origin);
        let step = input.difference()?;
        let address = last.address.wrapping_add(step).wrapping_add(input.difference()?);
        let shared = input.varint()?;
        if shared > last.frames.len().min(MAX_SHARED_FRAMES) as u64 {
            return Err(BAD_REFERENCE);
        }
        let outer = &last.frames[last.frames.len() - shared as usize..];
        let count = input.varint()?;
        if count > (MOST_INLINED - outer.len()) as u64 {
            return Err(Error::Damaged("an address has an impossible number of frames"));
        }
        let mut frames = Vec::with_capacity(count as usize + outer.len());
        for _ in 0..count {
            frames.push(NamedFrame {
                function: string(&mut functions, input)?.unwrap_or_default(),
                file: string(&mut files, input)?,
                line: input.varint()?.checked_sub(1).map(|line| line as u32),
                definition: None,
            });
        }
        own_counts.push(frames.len());
        frames.extend_from_slice(outer);
        names.addresses.push(NamedAddress::new(last.offset.wrapping_add(step), address, frames));
    }
    // Without an author, the record ends here or has only its padding left.
    names.untrusted_uid = input.varint().ok().map(|uid| uid as u32).filter(|&uid| uid != 0);
    decode_definitions(&mut names.addresses, &own_counts, input)?;
    Ok(names)
}

/// Reads the definitions of each address's own frames. A record may end before any of them.
fn decode_definitions(
    addresses: &mut [NamedAddress],
    own_counts: &[usize],
    input: &mut Cursor,
) -> Result<()> {
    let mut homes = Vec::new();
    for (index, &count) in own_counts.iter().enumerate() {
        let Some((named, earlier)) = addresses[..=index].split_last_mut() else { continue };
        let (own, shared) = named.frames.split_at_mut(count);
        let last = earlier.last().map_or(&[][..], |last| &last.frames);
        for (frame, same) in shared.iter_mut().rev().zip(last.iter().rev()) {
            frame.definition.clone_from(&same.definition);
        }
        for frame in own {
            let file = match input.u8().unwrap_or(NO_DEFINITION) {
                NO_DEFINITION => continue,
                IN_OWN_FILE => frame.file.clone(),
                IN_OTHER_FILE => string(&mut homes, input)?,
                _ => return Err(BAD_REFERENCE),
            };
            let line = input.varint()? as u32;
            frame.definition = file.map(|file| Definition { file, line });
        }
    }
    Ok(())
}

fn string(known: &mut Vec<Arc<str>>, input: &mut Cursor) -> Result<Option<Arc<str>>> {
    match input.varint()? {
        NO_STRING => Ok(None),
        NEW_STRING => {
            let newest = known.last().map_or(&[][..], |text| text.as_bytes());
            let prefix = newest.get(..input.u8()?.into()).ok_or(BAD_REFERENCE)?;
            let text = String::from_utf8_lossy(&[prefix, input.counted()?].concat()).into();
            known.push(text);
            Ok(known.last().cloned())
        }
        reference => {
            let index = usize::try_from(reference - FIRST_KNOWN_STRING).unwrap_or(usize::MAX);
            known.get(index).cloned().map(Some).ok_or(BAD_REFERENCE)
        }
    }
}
