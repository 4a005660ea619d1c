//! Tells perf's `-d`, for more events, from our `-d TIME`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use clap::{Arg, Command};
use sampan::internal::duration;

/// Rewrites each `-d` of `sampan stat` that no length of time follows as `--detailed`. `line` starts with the
/// program's name, and `sampan` describes its commands.
pub(crate) fn expand(line: Vec<OsString>, sampan: impl FnOnce() -> Command) -> Vec<OsString> {
    if line.get(1).is_none_or(|word| word != "stat") {
        return line;
    }
    let mut stat = sampan().find_subcommand("stat").expect("there is such a command").clone();
    stat.build();
    let takes_value = |is_it: &dyn Fn(&Arg) -> bool| {
        stat.get_arguments().any(|flag| is_it(flag) && flag.get_action().takes_values())
    };
    let mut words = line.into_iter().peekable();
    let mut done: Vec<_> = words.by_ref().take(2).collect();
    while let Some(word) =
        words.next_if(|it| it.len() > 1 && it != "--" && it.as_bytes()[0] == b'-')
    {
        if let Some(long) = word.to_str().and_then(|word| word.strip_prefix("--")) {
            let has_value = takes_value(&|flag| {
                flag.get_long() == Some(long)
                    || flag.get_all_aliases().is_some_and(|all| all.contains(&long))
            });
            done.push(word);
            done.extend(words.next_if(|_| has_value));
            continue;
        }
        let (mut kept, mut rest, mut has_value) = (vec![b'-'], &word.as_bytes()[1..], false);
        while let [letter, tail @ ..] = rest {
            let value =
                if tail.is_empty() { words.peek().map_or(tail, |it| it.as_bytes()) } else { tail };
            if *letter == b'd' && !is_time(OsStr::from_bytes(value)) {
                done.push("--detailed".into());
            } else if *letter == b'-' || takes_value(&|it| it.get_short() == Some((*letter).into()))
            {
                kept.extend(rest);
                has_value = tail.is_empty();
                break;
            } else {
                kept.push(*letter);
            }
            rest = tail;
        }
        done.extend((kept.len() > 1).then(|| OsString::from_vec(kept)));
        done.extend(words.next_if(|_| has_value));
    }
    done.extend(words);
    done
}

/// A mistyped time counts as one, so that it gets the error for times. A program such as `7z` does not.
fn is_time(word: &OsStr) -> bool {
    let Some(text) = word.to_str() else { return false };
    let digits = text.trim_start().trim_start_matches(['-', '.']);
    let is_program = || {
        let path = std::env::var_os("PATH").unwrap_or_default();
        text.contains('/') || std::env::split_paths(&path).any(|folder| folder.join(text).is_file())
    };
    text.starts_with('=')
        || duration::parse(text).is_ok()
        || digits.starts_with(|first: char| first.is_ascii_digit()) && !is_program()
}

#[cfg(test)]
mod tests {
    fn spelled(line: &str) -> String {
        let words = format!("sampan {line}").split(' ').map(Into::into).collect();
        super::expand(words, crate::definition)[1..].join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn a_d_without_a_time_asks_for_detail() {
        for (line, expected) in [
            ("stat -d ls -d", "stat --detailed ls -d"),
            ("stat -dd -d -- ls", "stat --detailed --detailed --detailed -- ls"),
            ("stat -d -d 10s -p 1", "stat --detailed -d 10s -p 1"),
            ("stat -dd 10s", "stat --detailed -d 10s"),
            ("stat -adr 3 -d ./7z", "stat --detailed -ar 3 --detailed ./7z"),
            ("stat -p 1 -d", "stat -p 1 --detailed"),
        ] {
            assert_eq!(spelled(line), expected);
        }
    }

    #[test]
    fn every_other_d_stays() {
        for line in [
            "stat -d 10 -d .5s -d1m30s -d=2s -ad 1d -id5 -d 1x -d -1s --duration 3s ls",
            "stat -x -d --field-separator -d -e dummy -edummy -od ls",
            "stat -- -d",
            "record -d ls",
        ] {
            assert_eq!(spelled(line), line);
        }
    }
}
