//! Records a command into `perf.data` through a `Writer`, and counts the samples on their way.
//!
//!     cargo run -p sampan --example write_recording -- gzip -k big.log

use std::process::Command;

use sampan::records::Record;
use sampan::{PausedCommand, Recorder, Writer};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut words = std::env::args_os().skip(1);
    let mut command = Command::new(words.next().ok_or("give a command to record")?);
    command.args(words);
    let command = PausedCommand::new(command)?;

    let mut writer = Writer::builder().compress(true).create("perf.data")?;
    let (recorder, batches) = Recorder::builder().target(command.target()).start_with_batches()?;
    let writing = std::thread::spawn(move || {
        let mut samples = 0;
        for batch in batches {
            samples += batch.iter().filter(|record| matches!(record, Record::Sample(_))).count();
            writer.write_batch(&batch)?;
        }
        writer.finish().map(|()| samples)
    });

    command.release()?.wait()?;
    recorder.stop()?;
    let samples = writing.join().map_err(|_| "the writing thread panicked")??;
    eprintln!("wrote {samples} samples to perf.data");
    Ok(())
}
