//! The arguments that say what to sample and how.

use sampan::{CallGraph, Recorder, RecorderBuilder};

use crate::run::Run;
use crate::target::TargetArguments;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Sampling")]
pub(crate) struct SamplingArguments {
    /// Events to sample; see `sampan list` [default: cycles, or cpu-clock without hardware counters]
    #[arg(short, long, value_name = "EVENT,...")]
    event: Vec<String>,

    /// Keep only the hits of tracepoints that pass this filter, such as 'fd == 1'
    #[arg(long, value_name = "FILTER")]
    filter: Option<String>,

    /// Samples in each second of CPU time, or `max` [default: 999]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = parse_frequency)]
    freq: Option<u64>,

    /// Take a sample every N events instead
    #[arg(short, long, value_name = "N", value_parser = parse_count, conflicts_with = "freq")]
    count: Option<u64>,

    /// Record whole stacks, as is the default
    #[arg(short = 'g')]
    stacks: bool,

    /// How to get stacks: auto, dwarf[,BYTES], fp (frame pointers), lbr (Intel only) or none
    #[arg(long, value_name = "MODE", default_value = "auto", value_parser = parse_call_graph)]
    call_graph: (CallGraph, Option<u32>),

    /// Guess the callers that lie beyond the kernel's copy of a stack; [inferred] shows where a guess begins
    #[arg(long)]
    infer_stacks: bool,

    /// Leave out the functions of Python, Java and other runtimes
    #[arg(long)]
    no_runtimes: bool,

    /// Add to each sample the last branches taken; needs LBR or BRBE
    #[arg(short = 'b', long)]
    branch_any: bool,

    /// The same, for only some branches, such as any_call,u or cond
    #[arg(short = 'j', long, value_name = "FILTER,...", conflicts_with = "branch_any")]
    branch_filter: Vec<String>,

    /// Add to each sample the address and source of its data; needs PEBS or IBS, or -e page-faults
    #[arg(long)]
    data: bool,

    /// Add to each sample its weight, usually a latency; needs PEBS or IBS
    #[arg(short = 'W', long)]
    weight: bool,

    /// Add the time that threads spend sleeping or waiting for a CPU
    #[arg(long)]
    off_cpu: bool,

    /// With -a or -C, keep the samples of idle CPUs
    #[arg(long)]
    idle: bool,

    /// The size of each CPU's ring, in pages or as 512K or 8M [default: to suit the rate and `ulimit -l`]
    #[arg(short, long, value_name = "SIZE", value_parser = parse_ring_size)]
    mmap_pages: Option<usize>,
}

impl SamplingArguments {
    pub(crate) fn builder(&self, run: &Run, target: &TargetArguments) -> RecorderBuilder {
        let mut builder = Recorder::builder().target(run.target()).paused(run.is_delayed());
        builder = builder.title(target.title()).shared_title(target.shared_title());
        builder = self.event.iter().fold(builder, RecorderBuilder::events);
        builder = self.filter.iter().fold(builder, RecorderBuilder::filter);
        builder = self.freq.into_iter().fold(builder, RecorderBuilder::frequency);
        builder = self.count.into_iter().fold(builder, RecorderBuilder::period);
        builder = self.mmap_pages.into_iter().fold(builder, RecorderBuilder::ring_size);
        if self.branch_any || !self.branch_filter.is_empty() {
            builder = builder.branches(self.branch_filter.join(","));
        }
        builder = builder.data(self.data).weights(self.weight).runtimes(!self.no_runtimes);
        builder = builder.off_cpu(self.off_cpu).idle(self.idle).infer_stacks(self.infer_stacks);
        let (call_graph, stack_copy) = self.call_graph;
        builder = builder.call_graph(call_graph);
        stack_copy.into_iter().fold(builder, RecorderBuilder::stack_copy_size)
    }
}

/// A number above 0, perhaps with one of `k`, `m` and `g`, which each multiply by `step` once more.
fn parse_scaled(text: &str, step: u64) -> Option<u64> {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let power = ["", "k", "m", "g"].iter().position(|suffix| *suffix == &text[digits.len()..])?;
    let number: u64 = digits.trim().replace('_', "").parse().ok()?;
    number.checked_mul(step.pow(power as u32)).filter(|&number| number > 0)
}

fn parse_count(text: &str) -> Result<u64, String> {
    parse_scaled(&text.trim().to_lowercase(), 1000)
        .ok_or_else(|| "give a whole number above 0, such as 100000".into())
}

fn parse_frequency(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase();
    let hertz = if text == "max" {
        sampan::internal::os::max_sample_rate()
    } else {
        parse_scaled(text.trim_end_matches("hz"), 1000)
    };
    hertz.ok_or_else(|| "give a whole number of samples a second, such as 999, or max".into())
}

/// Parses `4096`, `512K`, `8MB` or `1GiB`.
pub(crate) fn parse_bytes(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase();
    let number = text.strip_suffix("ib").or(text.strip_suffix('b')).unwrap_or(&text);
    parse_scaled(number, 1024).ok_or_else(|| "give a size above 0, such as 512K or 8M".into())
}

fn parse_ring_size(text: &str) -> Result<usize, String> {
    let has_unit = text.contains(|c: char| c.is_ascii_alphabetic());
    let unit = if has_unit { 1 } else { rustix::param::page_size() };
    Ok(usize::try_from(parse_bytes(text)?).unwrap_or(usize::MAX).saturating_mul(unit))
}

fn parse_call_graph(text: &str) -> Result<(CallGraph, Option<u32>), String> {
    let text = text.to_lowercase();
    let (mode, size) =
        text.split_once(',').map_or((text.as_str(), None), |(mode, size)| (mode, Some(size)));
    let mode = match (mode.trim(), size) {
        ("auto", _) => CallGraph::Auto,
        ("dwarf", _) => CallGraph::Dwarf,
        ("fp", None) => CallGraph::FramePointers,
        ("lbr", None) => CallGraph::Lbr,
        ("none" | "no", None) => CallGraph::None,
        _ => return Err("choose auto, dwarf, dwarf,BYTES, fp, lbr or none".into()),
    };
    let size = size.map(parse_bytes).transpose()?;
    Ok((mode, size.map(|bytes| u32::try_from(bytes).unwrap_or(u32::MAX))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_may_have_units_in_any_case() {
        assert_eq!(
            ["10000", "10k", "10 kHz", "10_000"].map(parse_frequency),
            [const { Ok(10_000) }; 4]
        );
        assert_eq!(
            ["8M", "8mb", "8 MiB", "8192K"].map(parse_ring_size),
            [const { Ok(8 << 20) }; 4]
        );
        assert_eq!(parse_ring_size("16"), Ok(16 * rustix::param::page_size()));
        assert_eq!(parse_call_graph("DWARF, 8k"), Ok((CallGraph::Dwarf, Some(8192))));
    }

    #[test]
    fn zero_and_nonsense_are_refused() {
        for text in ["0", "", "-1", "k", "1x", "1.5", "99999999999999999999", "99999999999999g"] {
            assert!(
                parse_count(text).is_err()
                    && parse_frequency(text).is_err()
                    && parse_ring_size(text).is_err(),
                "{text}"
            );
        }
    }
}
