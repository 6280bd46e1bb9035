//! How the table and the flame graph format times, sizes, shares and names.

use std::borrow::Cow;

/// A time with three significant digits and its unit, such as `12.3ms`.
pub fn format_nanos(nanos: u64) -> String {
    with_unit(nanos, &["ns", "µs", "ms", "s"])
}

/// The same for a size, in powers of 1000: `12.3MB`.
pub fn format_bytes(bytes: u64) -> String {
    with_unit(bytes, &["B", "kB", "MB", "GB", "TB"])
}

fn with_unit(amount: u64, units: &[&str]) -> String {
    if amount < 1000 {
        return format!("{amount}{}", units[0]);
    }
    let (mut value, mut unit) = (amount as f64 / 1000.0, units[1]);
    for larger in &units[2..] {
        if value >= 999.5 {
            (value, unit) = (value / 1000.0, larger);
        }
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}{unit}")
}

/// A percentage, rounded down so that shares never sum past 100.
pub fn share(amount: u64, whole: u64) -> String {
    let tenths = u128::from(amount) * 1000 / u128::from(whole.max(1));
    format!("{}.{}%", tenths / 10, tenths % 10)
}

/// A count and its noun.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A program and its arguments on one line, with quotes around those that are empty or have spaces.
pub fn command_line(words: &[String]) -> String {
    let mut line = String::new();
    for word in words {
        let needs_quotes = word.is_empty() || word.contains(' ');
        let quote = if needs_quotes { "'" } else { "" };
        let gap = if line.is_empty() { "" } else { " " };
        line += &format!("{gap}{quote}{word}{quote}");
    }
    line
}

/// The text with escapes for what would control a terminal, reorder a line or break XML.
pub(super) fn printable(text: &str) -> Cow<'_, str> {
    let needs_escape = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(needs_escape) {
        return text.into();
    }
    let mut safe = String::new();
    for c in text.chars() {
        if needs_escape(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_carries_into_the_next_unit() {
        let times = [999, 1000, 9_996, 99_960, 999_499, 999_500, 1_234_000_000];
        let expected = [
            "999ns", "1.00µs", "10.0µs", "100µs", "999µs", "1.00ms", "1.23s",
        ];
        assert_eq!(times.map(format_nanos), expected);
        assert_eq!(format_nanos(7_200_000_000_000), "7200s");
    }
}
