//! A length of time on the command line.

use ringtrace_writer::parse::decimal;

/// `1.5s`, `200ms` or the like, in nanoseconds.
pub fn parse(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let (scale, factor) = match unit.to_lowercase().as_str() {
        "ns" => (0, 1),
        "us" | "µs" | "μs" => (3, 1),
        "ms" => (6, 1),
        "s" => (9, 1),
        "m" | "min" => (9, 60),
        "h" => (9, 3600),
        "" if number == "0" => (0, 1),
        _ => return Err("give a number and one of ns, us, ms, s, min or h, such as 1.5s".into()),
    };
    let nanos = decimal::general(number.as_bytes(), scale).and_then(|n| n.checked_mul(factor));
    let nanos = nanos.ok_or("give a number such as 1.5, of at most 292 years")?;
    nanos
        .try_into()
        .map_err(|_| "a length of time cannot be negative".into())
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn a_time_needs_a_unit() {
        let times =
            ["0", "7ns", "1.5 µs", "200MS", "1e-3s", "2min"].map(|text| parse(text).unwrap());
        assert_eq!(times, [0, 7, 1500, 200_000_000, 1_000_000, 120_000_000_000]);
        for text in ["5", "", "ms", "-1s", "1,5s", "3 days", "1e30s"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
