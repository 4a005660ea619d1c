//! What only the `sampan` command and the bindings need of the library. Any release may change it.

#[cfg(feature = "debuginfod")]
pub use crate::symbolize::debuginfod::on_slow_download;
pub use crate::symbolize::probe::event_catalog;

/// Durations as people type them.
pub mod duration {
    pub use crate::duration::{parse, parse_millis};
}

/// The figures and summaries that the command prints.
#[cfg(feature = "stacks")]
pub mod report {
    pub use crate::report::advice::{has_low_coverage, hottest_binary};
    pub use crate::report::run_statistics::{
        Aggregation, IntervalReader, MissingReasons, RepeatedRuns, RunningMean, Split, StatRow,
        StatValue, TopDownRows,
    };
    pub use crate::report::watch::watch_summary;
}

/// A place in a call tree that outlives a borrow of the tree.
#[cfg(feature = "stacks")]
pub use sampan_profile::NodeId;

/// Tables, numbers and names as text for a terminal.
#[cfg(feature = "stacks")]
pub mod text {
    pub use sampan_profile::{
        TextColumn, TextTable, UNKNOWN_MODULE, count, counted, display_width, duration,
        event_total, fit, keep_end, pad_end, pad_start, percent, printable, program_of_command,
        program_of_process, quality_word, style, write_json,
    };
}

/// Signals, processes, descriptors and output files.
pub mod os {
    pub use sampan_data::is_recording;
    pub use sampan_event::cpus::parse_list as parse_cpu_list;
    pub use sampan_event::limits::max_sample_rate;
    pub use sampan_event::thread::prefer_low_latency;
    pub use sampan_event::{
        NamedProbe, Waker, children_cpu_time, first_readable, interrupt, open_pidfd, procfs,
    };
    pub use sampan_files::{Destination, describe, read_start};
}
