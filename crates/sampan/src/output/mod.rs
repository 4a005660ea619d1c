//! Where records are written: one perf.data, a series of files, a flight recorder, or batches for the caller.

mod batch;
mod dated_names;
mod destination;
mod file;
mod flight_recorder;
mod series;
pub(crate) mod storage;
mod writer;

pub(crate) use batch::BatchQueue;
pub use batch::{Batch, Batches};
pub(crate) use destination::{RecordingPath, write_error};
pub(crate) use file::OutputFile;
pub(crate) use flight_recorder::{FlightRecorder, FlightRecording};
pub(crate) use writer::Header;
pub use writer::{EventDescription, Writer, WriterBuilder};
