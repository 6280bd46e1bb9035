//! Durations and sizes as people write them.

use std::time::Duration;

/// Splits `"1.5 ms"` into its number and its unit, in lower case.
fn quantity(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    Some((number.parse().ok()?, unit.trim().to_lowercase()))
}

/// Reads a duration such as `1.5ms`. Only zero needs no unit.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let nanos = quantity(text).and_then(|(number, unit)| {
        let unit = match unit.as_str() {
            "ns" => 1.0,
            "us" | "µs" | "μs" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" | "min" => 60e9,
            "h" => 3600e9,
            "" if number == 0.0 => 0.0,
            _ => return None,
        };
        Some((number * unit).round()).filter(|&nanos| nanos < u64::MAX as f64)
    });
    let message = || {
        format!(
            "{text:?} is not a duration: write a number and ns, us, ms, s, min or h, as in 1.5ms"
        )
    };
    nanos
        .map(|nanos| Duration::from_nanos(nanos as u64))
        .ok_or_else(message)
}

/// Reads a size such as `100MB` or `64MiB`. A bare number is bytes.
pub(super) fn parse_bytes(text: &str) -> Result<u64, String> {
    let bytes = quantity(text).and_then(|(number, unit)| {
        let unit = unit.strip_suffix('b').unwrap_or(&unit);
        let (prefix, base) = unit
            .strip_suffix('i')
            .map_or((unit, 1000_f64), |prefix| (prefix, 1024.0));
        let power = ["", "k", "m", "g", "t"]
            .iter()
            .position(|known| *known == prefix)?;
        Some((number * base.powi(power as i32)) as u64)
    });
    bytes.ok_or_else(|| {
        format!("{text:?} is not a size: write a number of bytes, or one like 100MB or 64MiB")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        for (text, nanos) in [
            ("0", 0),
            ("7ns", 7),
            (" 1.5 MS ", 1_500_000),
            ("2µs", 2000),
            ("1min", 60_000_000_000),
        ] {
            assert_eq!(
                parse_duration(text),
                Ok(Duration::from_nanos(nanos)),
                "{text}"
            );
        }
        for text in ["", "5", "-1ms", "ms", "1.2.3s", "9999999999999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes() {
        for (text, bytes) in [
            ("4096", 4096),
            ("100MB", 100_000_000),
            ("64 MiB", 64 << 20),
            ("1.5k", 1500),
        ] {
            assert_eq!(parse_bytes(text), Ok(bytes), "{text}");
        }
        assert!(parse_bytes("12 apples").is_err());
    }
}
