//! Parses durations as people type them, for the command and the Python package.

use std::time::Duration;

/// Parses `500ms`, `1.5s`, `2m`, `1h30m` and the like. A bare number is seconds.
pub fn parse(text: &str) -> Result<Duration, String> {
    parse_with_unit(text, 1.0)
}

/// As [`parse`], but a bare number is milliseconds, as it is for perf's `-D` and `-I`.
pub fn parse_millis(text: &str) -> Result<Duration, String> {
    parse_with_unit(text, 1e-3)
}

fn parse_with_unit(text: &str, bare_unit: f64) -> Result<Duration, String> {
    let invalid = || "write a length of time such as 500ms, 10s or 2m".to_owned();
    let lowered = text.trim().to_lowercase();
    let (mut rest, mut seconds) = (lowered.as_str(), None);
    while !rest.is_empty() {
        let (number, tail) = rest
            .split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(rest.len()));
        let (unit, tail) =
            tail.split_at(tail.find(|c: char| c.is_ascii_digit()).unwrap_or(tail.len()));
        let unit = match unit.trim() {
            "" if seconds.is_none() && tail.is_empty() => bare_unit,
            "ns" => 1e-9,
            "us" | "µs" | "μs" => 1e-6,
            "ms" | "msec" => 1e-3,
            "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hour" | "hours" => 3600.0,
            "d" | "day" | "days" => 86400.0,
            _ => return Err(invalid()),
        };
        *seconds.get_or_insert(0.0) += number.parse::<f64>().map_err(|_| invalid())? * unit;
        rest = tail;
    }
    // A century is beyond any use, and still safe to add to an `Instant`.
    seconds.filter(|&seconds| seconds < 3.2e9).map(Duration::from_secs_f64).ok_or_else(invalid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_length_agrees() {
        for text in ["90", "90s", "1.5m", "1m30s", "1 min 30 s", "90000MS", " 90 seconds "] {
            assert_eq!(parse(text), Ok(Duration::from_secs(90)), "{text}");
        }
        assert_eq!(parse_millis("250"), Ok(Duration::from_millis(250)));
    }

    #[test]
    fn nonsense_is_refused() {
        for text in
            ["", "s", "-1s", "1x", "1m30", "1 2s", "1.2.3", "1,5s", "99999999999999999999999h"]
        {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
