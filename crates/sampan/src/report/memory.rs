//! Sampled loads and stores, by where they found their data and how long they took.

use std::cmp::Reverse;
use std::io::Write;

use rustc_hash::FxHashMap;
use sampan_data::Warning;
use sampan_profile::{Cell, Tables};

use super::branches::OneEvent;
use crate::read::RecordReader;
use crate::{Error, ErrorKind, Format, Result, WriteOptions};

/// The memory accesses that one event sampled: the first whose samples have a data source or a latency.
#[derive(Clone, Debug)]
pub struct MemoryReport {
    event: String,
    sources: Vec<MemoryCost>,
    functions: Vec<MemoryCost>,
    /// The samples with a latency of each number of bits, and their sum.
    latencies: [(u64, u64); 65],
    warnings: Vec<Warning>,
}

/// The accesses that one source served, perhaps only those of one function.
#[derive(Clone, Debug, Default)]
pub struct MemoryCost {
    source: String,
    /// The function and its module.
    function: Option<(String, String)>,
    samples: u64,
    latency: u64,
    longest: u64,
}

impl MemoryCost {
    /// The [source](crate::records::DataSource) in words, such as `load, L2 hit`.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The function, among [`MemoryReport::functions`].
    pub fn function(&self) -> Option<&str> {
        self.function.as_ref().map(|(function, _)| function.as_str())
    }

    /// The number of samples.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// The sum of their latencies, in the hardware's unit: usually cycles.
    pub fn latency(&self) -> u64 {
        self.latency
    }

    /// The longest of them.
    pub fn longest_latency(&self) -> u64 {
        self.longest
    }

    fn add(&mut self, samples: u64, latency: u64, longest: u64) {
        self.samples += samples;
        self.latency = self.latency.saturating_add(latency);
        self.longest = self.longest.max(longest);
    }
}

impl MemoryReport {
    /// Sums the accesses of these recordings.
    ///
    /// # Errors
    ///
    /// If reading fails, or no sample has a data source or a latency.
    pub fn read(recordings: impl IntoIterator<Item = RecordReader>) -> Result<Self> {
        let (mut event, mut warnings, mut latencies) =
            (OneEvent::default(), Vec::new(), [(0, 0u64); 65]);
        let (mut sources, mut functions) = (Rows::default(), Rows::default());
        for mut records in recordings {
            let detail = records.detail();
            (detail.callers, detail.branches, detail.function_offsets) = (false, false, false);
            let chosen = records.chosen_event();
            let mut by_location = FxHashMap::default();
            while let Some(entry) = records.next_entry()? {
                let (Some(sample), [at, ..]) = (entry.sample(), entry.stack()) else { continue };
                let (source, latency) = (entry.data_source(), sample.details().weight);
                if source.is_none() && latency.is_none()
                    || !event.admits(chosen.as_deref().or(entry.joined_event()))
                {
                    continue;
                }
                let cost = by_location.entry((at.key(), source)).or_insert_with(|| MemoryCost {
                    source: source.map_or("unknown".into(), |source| source.to_string()),
                    function: Some((at.function_or_module(), at.module_name())),
                    ..MemoryCost::default()
                });
                let latency = latency.unwrap_or(0);
                cost.add(1, latency, latency);
                let class = &mut latencies[(u64::BITS - latency.leading_zeros()) as usize];
                *class = (class.0 + 1, class.1.saturating_add(latency));
            }
            for cost in by_location.into_values() {
                sources.add(MemoryCost { function: None, ..cost.clone() });
                functions.add(cost);
            }
            warnings.extend(records.warnings());
        }
        let event = event.finish(&mut warnings).ok_or_else(|| {
            let message = "no sample has a data source or a latency; record a precise memory event with \
                `sampan record --data --weight`, or use `perf mem record`";
            Error::new(ErrorKind::InvalidData, message)
        })?;
        let (sources, functions) = (sources.ranked(), functions.ranked());
        Ok(Self { event, sources, functions, latencies, warnings })
    }

    /// A row for each source, by latency and then by samples.
    pub fn sources(&self) -> &[MemoryCost] {
        &self.sources
    }

    /// A row for each function and source, in the same order.
    pub fn functions(&self) -> &[MemoryCost] {
        &self.functions
    }

    /// What a reader should know, a sentence each.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// Writes the report as [`Format::Text`] or [`Format::Json`], or its functions as [`Format::Csv`].
    pub fn write(&self, format: Format, options: &WriteOptions, out: impl Write) -> Result<()> {
        let mut all = MemoryCost::default();
        self.sources.iter().for_each(|row| all.add(row.samples, row.latency, row.longest));
        // Stores and page faults have no latency, so their share is one of samples.
        let is_timed = all.latency > 0;
        let timed = |cell| if is_timed { cell } else { Cell::Unknown };
        let mean = |cost: &MemoryCost| timed(Cell::Mean(cost.latency as f64 / cost.samples as f64));
        let row = |cost: &MemoryCost| {
            let (part, whole) =
                if is_timed { (cost.latency, all.latency) } else { (cost.samples, all.samples) };
            let numbers = [Cell::Count(cost.samples), mean(cost), timed(Cell::Count(cost.longest))];
            let function = cost.function.clone().into_iter().flat_map(<[String; 2]>::from);
            let names = [cost.source.clone()].into_iter().chain(function).map(Cell::Text);
            [Cell::share(part, whole)].into_iter().chain(numbers).chain(names).collect()
        };
        let mut tables = Tables::new(&self.warnings);
        tables.fact("event", Cell::Text(self.event.clone()));
        tables.fact("samples", Cell::Count(all.samples));
        tables.fact("mean_latency", mean(&all));
        let columns =
            ["share", "samples", "mean_latency", "longest", "source", "function", "module"];
        tables.table("sources", &columns[..5], self.sources.iter().map(row).collect());
        let classes =
            (0..).zip(self.latencies).filter(|(_, (samples, _))| is_timed && *samples > 0);
        let classes = classes.map(|(bits, (samples, latency))| {
            let last = u64::MAX.checked_shr(u64::BITS - bits).unwrap_or(0);
            let numbers = [samples, last - last / 2, last].map(Cell::Count);
            [Cell::share(latency, all.latency)].into_iter().chain(numbers).collect()
        });
        tables.table("latencies", &["share", "samples", "latency_from", "to"], classes.collect());
        tables.table("functions", &columns, self.functions.iter().map(row).collect());
        tables.write(format, options, out)
    }
}

/// Costs that are being summed by source and function.
#[derive(Default)]
struct Rows(FxHashMap<(String, Option<(String, String)>), MemoryCost>);

impl Rows {
    fn add(&mut self, cost: MemoryCost) {
        let row = self.0.entry((cost.source.clone(), cost.function.clone()));
        row.and_modify(|row| row.add(cost.samples, cost.latency, cost.longest)).or_insert(cost);
    }

    fn ranked(self) -> Vec<MemoryCost> {
        let mut rows: Vec<_> = self.0.into_iter().collect();
        crate::stable_sort::by_key(&mut rows, |(key, cost)| {
            (Reverse((cost.latency, cost.samples)), key.clone())
        });
        rows.into_iter().map(|(_, cost)| cost).collect()
    }
}
