//! The `.d` file in which the compiler tells cargo what a crate was made from.

use std::env;
use std::path::PathBuf;

/// The files that the crate reads. Each has a rule of its own, with nothing after the colon.
pub fn files(dep_info: &str) -> Vec<PathBuf> {
    let rules = dep_info.lines().filter(|line| !line.starts_with("# "));
    rules
        .filter_map(|rule| rule.strip_suffix(':'))
        .map(|path| path.replace("\\ ", " ").into())
        .collect()
}

/// A line that makes cargo rebuild the crate when a variable is no longer as it is now.
pub fn variable(name: &str) -> String {
    let escape = |value: String| value.replace('\\', "\\\\").replace('\n', "\\n");
    let value = env::var(name).map(|value| format!("={}", escape(value)));
    format!("\n# env-dep:{name}{}\n", value.unwrap_or_default())
}
