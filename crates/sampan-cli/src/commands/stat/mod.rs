//! `sampan stat`: counts events.

mod arguments;
mod detail_flag;
mod layout;
mod output;
mod top_down;

use std::time::{Duration, Instant};

use sampan::internal::os::children_cpu_time;
use sampan::internal::report::{IntervalReader, MissingReasons, RepeatedRuns, StatRow, StatValue};
use sampan::{CountStatus, Counters};

pub(crate) use arguments::Arguments;
pub(crate) use detail_flag::expand as expand_detail_flag;

use self::layout::Layout;
use self::output::StatOutput;
use crate::failure::{Failure, Outcome};
use crate::run::{Run, Wake};

pub(crate) fn run(arguments: &Arguments) -> Outcome {
    let layout = Layout::new(arguments);
    let (output, reasons) = (StatOutput::open(arguments)?, MissingReasons::default());
    let mut stat = Stat { arguments, output, layout, notes: Vec::new(), reasons };
    let (mut runs, mut status) = (RepeatedRuns::default(), 0);
    // RUSAGE_CHILDREN survives `exec`, so it may hold the children of a shell that became sampan.
    let earlier = children_cpu_time();
    loop {
        let (latest, interrupted) = stat.run_once(&mut runs)?;
        status = if latest == 0 { status } else { latest };
        if interrupted || runs.elapsed().samples() == arguments.repeat {
            break;
        }
    }
    stat.notes.extend(stat.reasons.notes());
    let failed = |failure: Failure| failure.after(&Ok(status));
    if arguments.interval.is_none() {
        let (user, system) = children_cpu_time();
        let own = (user.saturating_sub(earlier.0), system.saturating_sub(earlier.1));
        let cpu_time = arguments.counts_command().then_some(own);
        let rows = runs.rows();
        stat.output.write(&stat.layout.summary(&rows, runs.elapsed(), cpu_time)).map_err(failed)?;
        if !stat.layout.is_table() && !arguments.json {
            stat.notes.extend(stat.layout.advice(&rows));
        }
    }
    stat.output.notes(&stat.notes).map_err(failed)?;
    Ok(status)
}

struct Stat<'a> {
    arguments: &'a Arguments,
    output: StatOutput,
    layout: Layout,
    /// What to tell the user below the figures.
    notes: Vec<String>,
    reasons: MissingReasons,
}

impl Stat<'_> {
    /// Gives the exit status, and whether a signal asked us to finish.
    fn run_once(&mut self, runs: &mut RepeatedRuns) -> Outcome<(u8, bool)> {
        let Arguments { interval, interval_count, .. } = *self.arguments;
        let mut run = Run::prepare(&self.arguments.target)?;
        let builder = self.arguments.counters().target(run.target());
        let mut counters = builder.enabled(!run.is_delayed()).open()?;
        self.layout.set_metrics(counters.metrics());
        let mut reader = IntervalReader::new(self.arguments.split(), &mut counters)?;
        let mut began = (!run.is_delayed()).then(Instant::now);
        run.start()?;

        let (mut printed, mut previous) = (0, Duration::ZERO);
        let mut tick = began.zip(interval).map(|(began, interval)| began + interval);
        loop {
            let wake = run.wait(tick, None);
            if wake == Wake::Begin {
                counters.enable()?;
                began = Some(Instant::now());
                tick = began.zip(interval).map(|(began, interval)| began + interval);
                continue;
            }
            let elapsed = began.map_or(Duration::ZERO, |began| began.elapsed());
            let is_last = wake == Wake::End || Some(printed + 1) == interval_count;
            if is_last {
                counters.disable()?;
            }
            let mut rows = reader.next(&mut counters, elapsed - previous)?;
            if began.is_none() {
                rows.iter_mut()
                    .for_each(|row| row.mark_not_counted("the run ended before the delay did"));
            }
            self.take_notes(&rows, &counters, is_last);
            if let Some((interval, began)) = interval.zip(began) {
                let text = self.layout.interval(&rows, elapsed, printed == 0);
                if let Err(failure) = self.output.write(&text) {
                    drop(counters);
                    return Err(run.abandon(failure));
                }
                (printed, previous) = (printed + 1, elapsed);
                // Ticks stay at multiples of the interval. Those missed while the output blocked are skipped.
                let into_interval = began.elapsed().as_nanos() % interval.as_nanos();
                tick =
                    Some(Instant::now() + (interval - Duration::from_nanos(into_interval as u64)));
            }
            if is_last {
                let interrupted = run.was_interrupted();
                drop(counters);
                runs.add(&rows, reader, elapsed);
                return Ok((run.finish()?, interrupted));
            }
        }
    }

    fn take_notes(&mut self, rows: &[StatRow], counters: &Counters, is_last: bool) {
        let mut notes = Vec::from_iter(counters.warnings().iter().map(ToString::to_string));
        // Among the rows that a program reads, `<not supported>` says enough.
        let is_terse = self.output.notes_are_comments;
        let is_plain =
            |row: &StatRow| matches!(row.value, StatValue::Missing(CountStatus::NotSupported, _));
        self.reasons.add(rows.iter().filter(|row| !(is_terse && is_plain(row))));
        if rows.iter().any(|row| row.provisional) && !self.arguments.json {
            let which = if self.layout.is_table() { "marked ~" } else { "of some threads" };
            notes.push(format!(
                "the counts {which} are provisional: they may lack the first moments of a thread \
                 that started while we watched"
            ));
        }
        if self.arguments.interval.is_some() && !self.arguments.json {
            notes.extend(self.layout.advice(rows));
        }
        let lost = if is_last { counters.lost_records() } else { 0 };
        if lost > 0 {
            notes.push(format!(
                "at least {lost} records about threads were lost, so some threads are missing, \
                 unnamed or provisional; raise `ulimit -l`, or give sampan a CPU of its own"
            ));
        }
        notes.retain(|note| !self.notes.contains(note));
        self.notes.append(&mut notes);
    }
}
