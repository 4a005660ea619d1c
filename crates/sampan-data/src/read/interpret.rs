//! Decides what each record of a file means: a [`Record`], a part of the description, or nothing.

use std::sync::Arc;

use super::description::Description;
use super::window::RawRecord;
use super::{Flaw, Skipped, simpleperf};
use crate::codec::private::{self, Private, SampleNote};
use crate::format::{feature, kind};
use crate::order::names_size;
use crate::{Error, Marker, Names, Record, Result, StackQuality};

/// The most memory that a recording's names may take. Four bytes of them can stand for 31 frames.
const MOST_NAME_BYTES: usize = 1 << 30;

pub(super) struct Interpreter {
    pub description: Description,
    pub skipped: Skipped,
    /// Whether sampan's marker has been seen, and no summary yet.
    pub awaits_summary: bool,
    /// Whether a record has gone past a limit, so that no more should be read.
    pub is_past_limit: bool,
    name_bytes: usize,
    usual_quality: StackQuality,
    note: Option<SampleNote>,
    /// The pieces so far of a record that simpleperf has split.
    split_record: Vec<u8>,
}

impl Interpreter {
    pub fn new(description: Description) -> Self {
        Self {
            description,
            skipped: Skipped::default(),
            awaits_summary: false,
            is_past_limit: false,
            name_bytes: 0,
            usual_quality: StackQuality::Unknown,
            note: None,
            split_record: Vec::new(),
        }
    }

    #[inline]
    pub fn interpret(&mut self, frame: RawRecord) -> Option<Record> {
        self.try_interpret(frame).unwrap_or_else(|error| {
            if let Error::PastLimit(most, what) = error {
                self.description.add_flaw(Flaw::PastLimit(most, what));
                self.is_past_limit = true;
            } else {
                self.count_damaged();
            }
            None
        })
    }

    pub fn count_damaged(&mut self) {
        self.skipped.damaged += 1;
        self.description.add_flaw(Flaw::DamagedRecords);
    }

    fn try_interpret(
        &mut self,
        RawRecord { kind, misc, mut body }: RawRecord,
    ) -> Result<Option<Record>> {
        let description = &mut self.description;
        match kind {
            kind::SAMPLE => {
                let note = self.note.take().unwrap_or(SampleNote::plain(self.usual_quality));
                let mut record = description.decoder.decode_body(kind, misc, body)?;
                if let Record::Sample(sample) = &mut record {
                    (sample.quality, sample.state, sample.label) =
                        (note.quality, note.state, note.label);
                    sample.guessed_frames = note.guessed_frames;
                }
                return Ok(Some(record));
            }
            kind::EVENT_TYPE => {
                let private = private::decode(body.rest)?;
                if let Private::Record(Record::Names(names)) = &private {
                    self.count_names(names)?;
                }
                return Ok(self.private(private));
            }
            kind::ATTR => description.add_attr_record(body)?,
            kind::EVENT_UPDATE => description.update_event(body)?,
            kind::FEATURE => {
                // simpleperf has no pipe mode.
                if let number @ ..feature::SIMPLEPERF_FILES = body.u64()? as u32 {
                    description.add_feature(number, body.rest);
                }
            }
            // perf's notes to itself.
            kind::ID_INDEX
            | kind::THREAD_MAP
            | kind::CPU_MAP
            | kind::TIME_CONV
            | kind::FINISHED_INIT => {}
            kind::TRACING_DATA | kind::FIRST_OF_SIMPLEPERF.. => {
                let is_known = simpleperf::record(kind, body, &mut self.split_record, description)?;
                self.skipped.unknown += u64::from(!is_known);
            }
            _ => match description.decoder.decode_body(kind, misc, body)? {
                Record::Other(_) => self.skipped.unknown += 1,
                record => return Ok(Some(record)),
            },
        }
        Ok(None)
    }

    fn count_names(&mut self, names: &Names) -> Result<()> {
        // A string that frames share takes its memory once, but some time for each of them.
        self.name_bytes += names_size(names, |text| text.len() / Arc::strong_count(text).min(16));
        if self.name_bytes > MOST_NAME_BYTES {
            return Err(Error::PastLimit(MOST_NAME_BYTES >> 20, "MB of names"));
        }
        Ok(())
    }

    fn private(&mut self, private: Private) -> Option<Record> {
        match private {
            Private::Record(record) => {
                if let Record::Marker(marker) = &record {
                    self.description.add_marker(marker);
                    self.awaits_summary = true;
                    if marker.get(Marker::STACKS) == Some("complete") {
                        self.usual_quality = StackQuality::Complete;
                    }
                }
                self.awaits_summary &= !matches!(record, Record::Summary(_));
                return Some(record);
            }
            Private::SampleNote(note) => self.note = Some(note),
            Private::OtherVersion(version) => {
                self.description.add_flaw(Flaw::OtherVersion(version))
            }
            Private::Skipped => {}
        }
        None
    }
}
