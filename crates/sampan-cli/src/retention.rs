//! The arguments that bound what a long recording keeps.

use std::time::Duration;

use sampan::RecorderBuilder;
use sampan::internal::duration;
use sampan::internal::os::interrupt;

use crate::sampling::parse_bytes;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Long runs")]
pub(crate) struct RetentionArguments {
    /// Write a series of files, FILE.DATE, with a new one at each SIGUSR2 and after a time (30s, 10m) or a size (100M)
    #[arg(long, value_name = "TIME|SIZE|signal", value_parser = parse_switch, value_delimiter = ',')]
    #[arg(num_args = 0..=1, default_missing_value = "signal")]
    switch_output: Vec<Switch>,

    /// Keep only the newest N of the dated files
    #[arg(long, visible_alias = "max-files", value_name = "N")]
    switch_max_files: Option<usize>,

    /// Keep only this much of the past, in memory, and write it at each SIGUSR2 and at the end
    #[arg(long, value_name = "TIME", value_parser = duration::parse, conflicts_with = "switch_output")]
    keep_last: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Switch {
    Signal,
    After(Duration),
    AtSize(u64),
}

/// As for perf, `m` is minutes and `M` is megabytes.
fn parse_switch(text: &str) -> Result<Switch, String> {
    let text = text.trim();
    let has_unit = text.ends_with(|c: char| c.is_alphabetic());
    match (duration::parse(text), parse_bytes(text)) {
        _ if text.eq_ignore_ascii_case("signal") => Ok(Switch::Signal),
        (Ok(time), _) if has_unit && !text.ends_with('M') && !time.is_zero() => {
            Ok(Switch::After(time))
        }
        (_, Ok(bytes)) if has_unit => Ok(Switch::AtSize(bytes)),
        _ => Err("give a time such as 30s or 10m, a size such as 100M, or signal".into()),
    }
}

impl RetentionArguments {
    /// Also makes SIGUSR2 a request to save, if there is anything to save.
    pub(crate) fn apply(&self, mut builder: RecorderBuilder) -> RecorderBuilder {
        if self.switches() || self.is_flight_recorder() {
            interrupt::catch_save_requests();
        }
        for switch in &self.switch_output {
            builder = match *switch {
                Switch::Signal => builder.switch_output(),
                Switch::After(time) => builder.switch_output_after(time),
                Switch::AtSize(bytes) => builder.switch_output_at_size(bytes),
            };
        }
        builder = self.switch_max_files.into_iter().fold(builder, RecorderBuilder::max_files);
        self.keep_last.into_iter().fold(builder, RecorderBuilder::keep_last)
    }

    pub(crate) fn switches(&self) -> bool {
        !self.switch_output.is_empty()
    }

    pub(crate) fn is_flight_recorder(&self) -> bool {
        self.keep_last.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unit_tells_a_time_from_a_size() {
        assert_eq!(parse_switch("2m"), Ok(Switch::After(Duration::from_secs(120))));
        assert_eq!(
            ["2M", "2mb", "2048k"].map(parse_switch),
            [const { Ok(Switch::AtSize(2 << 20)) }; 3]
        );
        assert!(parse_switch("2").is_err() && parse_switch("0s").is_err());
    }
}
