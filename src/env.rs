//! Settings from the environment.

/// Reads `1 true on yes` and `0 false off no`, in any case and with spaces around. Anything else is `None`.
pub(crate) fn flag(text: &str) -> Option<bool> {
    let is_any = |words: [&str; 4]| {
        words
            .iter()
            .any(|word| text.trim().eq_ignore_ascii_case(word))
    };
    if is_any(["1", "true", "on", "yes"]) {
        Some(true)
    } else {
        is_any(["0", "false", "off", "no"]).then_some(false)
    }
}
