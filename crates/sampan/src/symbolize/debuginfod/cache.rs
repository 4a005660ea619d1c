//! The folder of downloads that we share with elfutils' client, and keep by its rules.
//!
//! It has a folder for each build id. An empty file there stands for one that no server had. Three files at the top
//! each hold a number of seconds.

use std::fs::{self, File, FileTimes, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sampan_files::{is_foreign, open_regular};

/// The name of a setting's file, and the default in seconds.
type Setting = (&'static str, u64);

/// How often the cache is cleaned. This file's mtime is when that was last done.
const CLEAN_INTERVAL: Setting = ("cache_clean_interval_s", 86_400);
/// How long after its last use, by its atime, a file may go.
const MAX_UNUSED_AGE: Setting = ("max_unused_age_s", 604_800);
/// How long it is remembered that no server has a file.
const MISS_LIFETIME: Setting = ("cache_miss_s", 600);

/// How the names of downloads start. A `.tmp` file is left by a sampan that was killed while downloading.
const DOWNLOADS: [&str; 6] = ["debuginfo", "executable", "source", "section", "hdr", ".tmp"];

pub(super) struct Cache(PathBuf);

impl Cache {
    pub(super) fn from_environment() -> Option<Self> {
        let variable =
            |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let home = std::env::home_dir();
        let old =
            || Some(home.as_ref()?.join(".debuginfod_client_cache")).filter(|old| old.is_dir());
        let caches = || variable("XDG_CACHE_HOME").or_else(|| Some(home.as_ref()?.join(".cache")));
        let folder = variable("DEBUGINFOD_CACHE_PATH").or_else(old);
        folder.or_else(|| Some(caches()?.join("debuginfod_client"))).map(Self)
    }

    pub(super) fn path(&self, id: &str, kind: &str) -> PathBuf {
        self.0.join(id).join(kind)
    }

    /// Opens an earlier download, and notes the use, which reading does not under `noatime` or `relatime`.
    pub(super) fn use_file(&self, path: &Path) -> Option<File> {
        let file =
            open_regular(path).filter(|file| file.metadata().is_ok_and(|it| it.len() > 0))?;
        if is_own(path) {
            let _ = file.set_times(FileTimes::new().set_accessed(SystemTime::now()));
        }
        Some(file)
    }

    pub(super) fn remembers_miss(&self, path: &Path) -> bool {
        let miss = path.metadata().ok().filter(|file| file.len() == 0);
        miss.is_some_and(|miss| !is_older(miss.modified(), self.read(MISS_LIFETIME)))
    }

    /// Removes the downloads that have not been used for long, and the folders that have been empty for as long.
    pub(super) fn clean_if_due(&self) {
        if !is_own(&self.0) || fs::create_dir_all(&self.0).is_err() {
            return;
        }
        let interval = self.read(CLEAN_INTERVAL);
        let Some(stamp) = open_regular(&self.0.join(CLEAN_INTERVAL.0)) else { return };
        if !is_older(stamp.metadata().and_then(|stamp| stamp.modified()), interval) {
            return;
        }
        // The marker file is touched first, so that other clients do not clean at the same time.
        let _ = stamp.set_modified(SystemTime::now());
        let age = self.read(MAX_UNUSED_AGE);
        let is_build_id = |name: &str| name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_download = |name: &str| DOWNLOADS.iter().any(|start| name.starts_with(start));
        for (folder, before) in entries(&self.0, is_build_id) {
            if !before.is_dir() || is_foreign(before.uid()) {
                continue;
            }
            for (path, file) in entries(&folder, is_download) {
                if file.is_file() && is_older(file.accessed(), age) {
                    let _ = fs::remove_file(path);
                }
            }
            // A recent one may be about to get another client's download.
            if is_older(before.modified(), age) {
                let _ = fs::remove_dir(folder);
            }
        }
    }

    /// A setting that is missing is written down, for the user to find and change.
    fn read(&self, (name, default): Setting) -> Duration {
        let (path, mut text) = (self.0.join(name), String::new());
        match open_regular(&path) {
            Some(file) => _ = file.take(64).read_to_string(&mut text),
            None if is_own(&self.0) => {
                _ = File::create_new(path).and_then(|mut file| write!(file, "{default}"));
            }
            None => {}
        }
        let seconds = text.split_whitespace().next().and_then(|number| number.parse().ok());
        Duration::from_secs(seconds.unwrap_or(default))
    }
}

fn is_older(time: io::Result<SystemTime>, age: Duration) -> bool {
    time.is_ok_and(|time| time.elapsed().unwrap_or_default() >= age)
}

/// What has a `wanted` name in a folder. Links are not followed.
fn entries(folder: &Path, wanted: impl Fn(&str) -> bool) -> Vec<(PathBuf, Metadata)> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    all.filter(|entry| entry.file_name().to_str().is_some_and(&wanted))
        .filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)))
        .collect()
}

/// Under `sudo`, the home folder may still be that of a user who could turn any part of it into a link.
pub(super) fn is_own(path: &Path) -> bool {
    !path.ancestors().filter_map(|part| part.symlink_metadata().ok()).any(|it| is_foreign(it.uid()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    fn backdate(path: &Path, age: Duration) {
        let then = SystemTime::now() - age;
        let times = FileTimes::new().set_accessed(then).set_modified(then);
        File::open(path).unwrap().set_times(times).unwrap();
    }

    fn put(cache: &Cache, name: &str, content: &str, age: Duration) -> PathBuf {
        let path = cache.0.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        backdate(&path, age);
        path
    }

    #[test]
    fn only_unused_downloads_go_and_only_when_cleaning_is_due() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache(folder.path().into());
        let stale = ["aa/debuginfo", "bb/source-main.c"].map(|it| put(&cache, it, "x", 8 * DAY));
        let kept = [
            put(&cache, "bb/executable", "x", 6 * DAY),
            put(&cache, "cc/debuginfo", "x", 8 * DAY),
            put(&cache, "cc/notes", "x", 8 * DAY),
            put(&cache, "other/debuginfo", "x", 8 * DAY),
        ];
        std::os::unix::fs::symlink("other", cache.0.join("dd")).unwrap();
        backdate(&cache.0.join("aa"), 8 * DAY);
        assert!(cache.use_file(&kept[1]).is_some());

        cache.clean_if_due();
        let stamp = cache.0.join(CLEAN_INTERVAL.0);
        assert_eq!(fs::read_to_string(&stamp).unwrap(), "86400");
        assert!(stale.iter().all(|path| path.exists()));

        backdate(&stamp, DAY);
        cache.clean_if_due();
        assert!(!stale.iter().any(|path| path.exists()) && !cache.0.join("aa").exists());
        assert!(kept.iter().all(|path| path.exists()));

        put(&cache, MAX_UNUSED_AGE.0, "86400\n", Duration::ZERO);
        cache.clean_if_due();
        assert!(kept[0].exists());
        put(&cache, CLEAN_INTERVAL.0, "0\n", Duration::ZERO);
        cache.clean_if_due();
        assert_eq!(kept.map(|path| path.exists()), [false, true, true, true]);
    }

    #[test]
    fn a_miss_is_remembered_for_as_long_as_the_cache_says() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache(folder.path().into());
        let miss = put(&cache, "aa/debuginfo", "", Duration::from_secs(300));
        assert!(cache.use_file(&miss).is_none() && cache.remembers_miss(&miss));
        put(&cache, MISS_LIFETIME.0, "200", Duration::ZERO);
        assert!(!cache.remembers_miss(&miss));
    }
}
