//! The `callers` format: functions, each with its callers above it and its callees below.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::Out;
use super::style::{BOLD, DIM};
use super::text::{paint, room, share_cell, write_summary};
use super::width::{display_width, fit};
use crate::{FunctionCost, Profile, WriteOptions, printable, stable_sort};

pub(super) fn write(profile: &Profile, options: &WriteOptions, out: &mut Out) -> io::Result<()> {
    let mut rows = Vec::new();
    for name in &options.functions {
        let new: Vec<_> =
            profile.find_functions(name)?.into_iter().filter(|row| !rows.contains(row)).collect();
        rows.extend(new);
    }
    let limit = if rows.is_empty() { 10 } else { usize::MAX };
    if rows.is_empty() {
        rows = profile.functions();
    }
    options.rank(profile, &mut rows, limit, |row| (row.self_cost, row.total_cost));

    write_summary(profile, options, out)?;
    for calls in profile.calls_of_each(&mut rows.iter().map(FunctionCost::function)) {
        writeln!(out, "\n{}", paint(options, BOLD, "  Total     Self"))?;
        write_neighbours(profile, options, "  from ", calls.callers(), out)?;
        write_row(profile, options, "", calls.cost(), out)?;
        write_neighbours(profile, options, "  calls ", calls.callees(), out)?;
    }
    Ok(())
}

fn write_neighbours(
    profile: &Profile,
    options: &WriteOptions,
    role: &str,
    rows: &[FunctionCost<'_>],
    out: &mut Out,
) -> io::Result<()> {
    let mut rows = rows.to_vec();
    rows.retain(|row| options.share(row.total_cost, profile) >= options.min_share.unwrap_or(0.0));
    stable_sort::by_key(&mut rows, |row| Reverse(options.measure(row.total_cost).rank()));
    rows.into_iter().try_for_each(|row| write_row(profile, options, role, row, out))
}

fn write_row(
    profile: &Profile,
    options: &WriteOptions,
    role: &str,
    row: FunctionCost<'_>,
    out: &mut Out,
) -> io::Result<()> {
    let [total, own] =
        [row.total_cost, row.self_cost].map(|cost| share_cell(options, profile, cost));
    let module = format!("({})", printable(row.function.module()));
    let name = fit(row.function.name(), room(options, 19 + role.len() + display_width(&module)));
    let name = if role.is_empty() { paint(options, BOLD, name).into() } else { name };
    writeln!(
        out,
        "{total}  {own}  {}{name} {}",
        paint(options, DIM, role),
        paint(options, DIM, module)
    )
}
