//! What holds the memory, in the cases of `holders.rs`: by `ringtrace profile --heap`, and by a `ringtrace::Heap`.

mod allocator;
mod profile;

use crate::*;

/// The one row that has this function of `holders.rs`, or null.
#[track_caller]
fn row<'a>(heap: &'a Value, function: &str) -> &'a Value {
    let is_it = |name: &str| {
        name.split(',')
            .next()
            .unwrap()
            .ends_with(&format!("holders::{function}"))
    };
    let all = heap["functions"].as_array().unwrap().iter();
    let mut rows = all.filter(|row| is_it(row["name"].as_str().unwrap()));
    let row = rows.next().unwrap_or(&Value::Null);
    assert_eq!(rows.next(), None, "{heap:#}");
    row
}

/// A figure is within 2%, or else within five standard deviations by its own account. That may be at most `loosest` of the truth.
#[track_caller]
fn assert_holds(heap: &Value, key: &str, function: &str, truth: u64, loosest: f64) {
    let figure = |key: &str| row(heap, function)[key].as_f64().unwrap_or(0.0);
    let (found, margin, truth) = (figure(key), figure(&format!("{key}_margin")), truth as f64);
    let is_right = match truth {
        0.0 => found == 0.0,
        _ => (found - truth).abs() <= (truth * 0.02).max(margin * 2.5) && margin <= truth * loosest,
    };
    assert!(
        is_right,
        "{key} of {function} is {found} ± {margin}, and not {truth}: {heap:#}"
    );
}

/// The same for each line with one of the `keys` that a case has printed.
#[track_caller]
fn assert_as_printed(heap: &Value, printed: &str, keys: &[&str], loosest: f64) {
    let lines = printed.lines().map(|line| Vec::from_iter(line.split(' ')));
    let lines = Vec::from_iter(lines.filter(|words| keys.contains(&words[0])));
    assert!(!lines.is_empty(), "{printed}");
    for words in lines {
        assert_holds(heap, words[0], words[1], words[2].parse().unwrap(), loosest);
    }
}
