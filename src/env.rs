//! The one reader of environment variables in this crate. An empty variable counts as unset.

use std::ffi::OsString;

use crate::os::say;

/// A variable's value.
pub(crate) fn value(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// A variable's value, unless it is all white space.
pub(crate) fn non_blank(name: &str) -> Option<OsString> {
    value(name).filter(|value| !value.to_string_lossy().trim().is_empty())
}

/// What `parse` makes of a variable that is not blank. A value that it rejects warns, and counts as unset.
pub(crate) fn parsed<T>(name: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
    parse(&non_blank(name)?.to_string_lossy())
        .inspect_err(|cause| say(format_args!("{name} is ignored: {cause}")))
        .ok()
}

/// Whether `PROFILE` says on or off. Other values do not warn, since cargo sets it to `release` or `debug`.
pub(crate) fn profile_flag() -> Option<bool> {
    parse_flag(value("PROFILE")?.to_str()?).ok()
}

/// Reads `1 true on yes` and `0 false off no`, in any case and with spaces around.
pub(crate) fn parse_flag(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "on" | "yes" => Ok(true),
        "0" | "false" | "off" | "no" => Ok(false),
        _ => Err(format!(
            "{text:?} is none of 1, true, on, yes, 0, false, off, no"
        )),
    }
}
