//! The dated names of a recording's files, and the limit on how many are kept.

use std::collections::VecDeque;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use sampan_files::{Destination, path_of};

use super::destination::PRIVATE;

pub(super) struct DatedNames {
    limit: Option<usize>,
    /// The files that we made, oldest first. No other is ever removed.
    files: VecDeque<PathBuf>,
    latest: u64,
}

impl DatedNames {
    pub(super) fn new(limit: Option<usize>) -> Self {
        Self { limit, files: VecDeque::new(), latest: 0 }
    }

    /// `path` with the time after it, as perf writes it: a name that is free and sorts after the earlier ones.
    pub(super) fn next(&mut self, path: &Path) -> PathBuf {
        let now = UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64 / 10);
        loop {
            self.latest = now.max(self.latest + 1);
            let name = path.with_added_extension(date(self.latest));
            if name.symlink_metadata().is_err() {
                return name;
            }
        }
    }

    /// Notes a finished file, and removes the oldest if there are then too many.
    pub(super) fn add(&mut self, file: PathBuf) {
        self.files.push_back(file);
        if self.files.len() > self.limit.unwrap_or(1)
            && let Some(oldest) = self.files.pop_front()
            && self.limit.is_some()
        {
            let _ = std::fs::remove_file(oldest);
        }
    }

    pub(super) fn newest(&self) -> Option<PathBuf> {
        self.files.back().cloned()
    }
}

/// Whether `name` leads to this very file.
pub(super) fn names_file(name: &Path, file: &Metadata) -> bool {
    name.symlink_metadata()
        .is_ok_and(|named| (named.dev(), named.ino()) == (file.dev(), file.ino()))
}

/// Copies `file` to `name`, and not through a link that has appeared there.
pub(super) fn copy(file: &File, name: &Path) -> io::Result<()> {
    let (mut draft, mut copy) = Destination::at(name)?.create_pending(PRIVATE)?;
    io::copy(&mut File::open(path_of(file))?, &mut copy)?;
    draft.sync()?;
    draft.replace()
}

/// Hundredths of a second since 1970, as `YYYYMMDDhhmmsscc` in UTC.
fn date(hundredths: u64) -> String {
    let seconds = hundredths / 100;
    let (mut day, mut year, mut month) = (seconds / 86_400, 1970_u64, 1);
    loop {
        let is_leap =
            year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
        let days = [31, 28 + u64::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month - 1];
        if day < days {
            break;
        }
        (day, year, month) = (day - days, year + u64::from(month == 12), month % 12 + 1);
    }
    let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    format!("{year}{month:02}{:02}{hour:02}{minute:02}{second:02}{:02}", day + 1, hundredths % 100)
}

#[cfg(test)]
mod tests {
    #[test]
    fn dates_know_leap_years() {
        let dates = [0, 170_925_119_999, 170_925_120_000, 410_754_240_000].map(super::date);
        assert_eq!(
            dates,
            ["1970010100000000", "2024022923595999", "2024030100000000", "2100030100000000"]
        );
    }
}
