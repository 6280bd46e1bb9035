//! Decimal text to integers, exactly. A Unix time in microseconds leaves an `f64` no room for
//! nanoseconds.

/// The number in `text` times `10^scale`, rounded half away from zero. `None` if it is not a
/// number or does not fit.
pub fn scaled(text: &[u8], scale: u32) -> Option<i64> {
    let text = str::from_utf8(text).ok()?.trim();
    let negative = text.starts_with('-');
    let text = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
        None => (text, 0),
    };
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let mut digits = whole.bytes().chain(fraction.bytes());
    if whole.len() + fraction.len() == 0 || !digits.clone().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let kept = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
    let mut value = 0i64;
    for _ in 0..kept {
        let digit = match digits.next() {
            Some(digit) => digit - b'0',
            None if value == 0 => break,
            None => 0,
        };
        value = value.checked_mul(10)?.checked_add(digit.into())?;
    }
    let round_up = kept >= 0 && digits.next().is_some_and(|digit| digit >= b'5');
    let value = value.checked_add(round_up.into())?;
    Some(if negative { -value } else { value })
}

#[cfg(test)]
mod tests {
    use super::scaled;

    #[test]
    fn microseconds_become_exact_nanoseconds() {
        for (text, nanos) in [
            ("0", 0),
            ("12.5", 12_500),
            ("-0.001", -1),
            ("1.0005", 1001),
            ("1.00049", 1000),
            ("1e3", 1_000_000),
            ("5E-4", 1),
            ("5e-5", 0),
            ("0e2000000000", 0),
            (" 7 ", 7000),
            ("1766638564123456.789", 1_766_638_564_123_456_789),
            ("1.766638564123456789e+15", 1_766_638_564_123_456_789),
        ] {
            assert_eq!(scaled(text.as_bytes(), 3), Some(nanos), "{text}");
        }
    }

    #[test]
    fn what_is_no_number_or_too_large_is_none() {
        for text in [
            "",
            ".",
            "-",
            "1e",
            "1.2.3",
            "1,5",
            "NaN",
            "1e19",
            "9223372036854776",
        ] {
            assert_eq!(scaled(text.as_bytes(), 3), None, "{text}");
        }
    }
}
