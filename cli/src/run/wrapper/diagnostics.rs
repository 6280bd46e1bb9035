//! The compiler's stderr, which under cargo is one JSON message a line.

use std::io::Write;

use serde_json::Value;

fn messages(stderr: &[u8]) -> impl Iterator<Item = (&[u8], Value)> {
    let lines = stderr.split_inclusive(|&byte| byte == b'\n');
    lines.map(|line| (line, serde_json::from_slice(line).unwrap_or_default()))
}

/// Passes the lines that are `wanted` on to cargo. A line that is not JSON is seen as null.
pub fn forward(stderr: &[u8], wanted: impl Fn(&Value) -> bool) {
    for (line, _) in messages(stderr).filter(|(_, message)| wanted(message)) {
        let _ = std::io::stderr().write_all(line);
    }
}

/// Whether a message announces an output file. Cargo starts dependent crates when it sees one.
pub fn is_artifact(message: &Value) -> bool {
    message["artifact"].is_string()
}

pub fn is_warning(message: &Value) -> bool {
    message["level"] == "warning"
}

fn errors(stderr: &[u8]) -> impl Iterator<Item = Value> {
    let messages = messages(stderr).map(|(_, message)| message);
    messages.filter(|message| message["level"] == "error")
}

/// The first line of the first error.
pub fn first_error(stderr: &[u8]) -> Option<String> {
    let error = errors(stderr).next()?;
    Some(error["message"].as_str()?.lines().next()?.to_owned())
}

/// A line for each error that has a place.
pub fn error_lines(stderr: &[u8]) -> impl Iterator<Item = String> {
    errors(stderr).filter_map(|error| {
        let (span, message) = (&error["spans"][0], error["message"].as_str()?);
        let (file, line) = (span["file_name"].as_str()?, &span["line_start"]);
        Some(format!("{file}:{line}: {message}\n"))
    })
}

/// Whether there are errors, and the timers in a dependency could have caused them all.
///
/// Timed futures nest more deeply. And timers bring `std`'s float methods into a `no_std` crate,
/// which leaves the import of a trait such as `num_traits::Float` unused, and perhaps denied.
pub fn may_come_from_timers(stderr: &[u8], is_no_std: bool) -> bool {
    let is_side_effect = |error: &Value| {
        let mut notes = error["children"].as_array().into_iter().flatten();
        notes.any(|note| text(note).contains("recursion_limit"))
            || (is_no_std && error["code"]["code"] == "unused_imports")
    };
    let causes = errors(stderr).filter(|error| !text(error).starts_with("aborting due to"));
    let causes: Vec<_> = causes.collect();
    !causes.is_empty() && causes.iter().all(is_side_effect)
}

fn text(message: &Value) -> &str {
    message["message"].as_str().unwrap_or("")
}

/// Each file and line that an error, its notes or their macro expansions point to.
pub fn error_places(stderr: &[u8]) -> Vec<(String, usize)> {
    fn collect(value: &Value, places: &mut Vec<(String, usize)>) {
        if let (Some(file), Some(line)) =
            (value["file_name"].as_str(), value["line_start"].as_u64())
        {
            places.push((file.into(), line as usize));
        }
        match value {
            Value::Array(items) => items.iter().for_each(|item| collect(item, places)),
            Value::Object(fields) => fields.values().for_each(|field| collect(field, places)),
            _ => {}
        }
    }
    let mut places = Vec::new();
    // An error without a code is from parsing or a macro, and others may only follow from it.
    for has_code in [false, true] {
        if places.is_empty() {
            let errors = errors(stderr).filter(|error| error["code"].is_object() == has_code);
            errors.for_each(|error| collect(&error, &mut places));
        }
    }
    places
}
