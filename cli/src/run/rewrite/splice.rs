//! The text that goes into a source file.

use std::cmp::Reverse;
use std::ops::Range;

use super::body::{Body, Treatment};
use super::{lex, names};

/// The name under which instrumented crates know the runtime.
pub const RUNTIME_CRATE: &str = "ringtrace_injected";
pub(super) const RUNTIME: &str = "::ringtrace_injected";

/// Text to put around a range of bytes. Ranges nest, and an outer one comes first.
pub struct Edit {
    pub bytes: Range<usize>,
    pub before: String,
    pub after: String,
}

pub struct Splicer<'a> {
    /// The category of the sites.
    pub crate_name: &'a str,
    /// The file's name in the table.
    pub file: &'a str,
    /// The file is the root of a crate.
    pub is_root: bool,
    /// That crate is a program, and so starts the profiler.
    pub is_program: bool,
    pub is_2015: bool,
    /// The names that several functions of the program have, sorted.
    pub shared_names: &'a [String],
}

impl Splicer<'_> {
    /// `text` with a timer in each body that is not skipped, and with the other `edits`.
    pub fn splice(&self, text: &str, bodies: &[Body], edits: Vec<Edit>) -> String {
        let timers = bodies.iter().map(|body| self.timer(body));
        let mut text = assemble(text, timers.chain(edits), self.is_root, self.is_2015);
        if self.starts_profile() && !bodies.iter().any(|body| body.main == Some(true)) {
            text += &format!(
                "\n{RUNTIME}::start_at_first_call!(&{:?});",
                self.shared_names
            );
        }
        if self.starts_profile() {
            text += &format!("\n{RUNTIME}::explain_sudden_ends!();");
        }
        text
    }

    fn starts_profile(&self) -> bool {
        self.is_root && self.is_program
    }

    fn timer(&self, body: &Body) -> Edit {
        let (name, line) = (name_expression(&body.name, ""), body.line);
        let long_name = name_expression(&body.name, &body.location(self.file));
        let site = format!(
            "{{static __RINGTRACE: {RUNTIME}::Site={RUNTIME}::Site::new({name},{:?},{:?},{line}).with_long_name({long_name});&__RINGTRACE}}",
            self.crate_name, self.file
        );
        let mut enter = format!("{RUNTIME}::enter({site})");
        if !body.excluded_names.is_empty() {
            let excluded = format!("{RUNTIME}::is_among({name},&{:?})", body.excluded_names);
            enter = format!("(!const{{{excluded}}}).then(||{enter})");
        }
        let (mut before, after) = match &body.treatment {
            Treatment::Block => (format!("let __ringtrace={enter};"), ""),
            // In parentheses, `match x {} + 1` does not fall apart into two statements.
            Treatment::Expression => (format!("{{let __ringtrace={enter};("), ")}"),
            Treatment::Future { prologue } => (
                format!("{RUNTIME}::traced({site},async move{{{prologue}"),
                "}).await",
            ),
            Treatment::Skip(_) => (String::new(), ""),
        };
        if self.starts_profile() && body.main.is_some() {
            before.insert_str(0, &format!("{RUNTIME}::start(&{:?});", self.shared_names));
        }
        Edit {
            bytes: body.bytes.clone(),
            before,
            after: after.into(),
        }
    }
}

/// `text` with the `edits`, and if it is a crate's root with what any rewritten crate needs there.
pub fn assemble(
    text: &str,
    edits: impl Iterator<Item = Edit>,
    is_root: bool,
    is_2015: bool,
) -> String {
    let limit = is_root.then(|| raise_recursion_limit(text));
    let mut text = apply(text, &Vec::from_iter(limit.into_iter().chain(edits)));
    if is_root && is_2015 {
        // There, `::name` is a path from the crate's root.
        text += &format!("\nextern crate {RUNTIME_CRATE};");
    }
    text
}

/// Timed futures nest more deeply than the compiler's limit of 128 may allow.
fn raise_recursion_limit(root: &str) -> Edit {
    let tokens: Vec<_> = lex::tokens(root).into_iter().flatten().collect();
    let own_limit = lex::inner_attributes(&tokens).find_map(|attribute| {
        let words: Vec<_> = attribute.stream().into_iter().collect();
        let [name, _, limit] = &words[..] else {
            return None;
        };
        lex::is_word(name, "recursion_limit").then(|| limit.span().byte_range())
    });
    let (at, before) = match own_limit {
        Some(digits_in_quotes) => (digits_in_quotes.end - 1, "0"),
        None => (lex::code_start(root), "#![recursion_limit=\"1280\"]"),
    };
    Edit {
        bytes: at..at,
        before: before.into(),
        after: String::new(),
    }
}

/// An expression for `name`, with its `$variables` filled in, followed by `suffix` as it is.
fn name_expression(name: &str, suffix: &str) -> String {
    if !name.contains('$') {
        return format!("{:?}", format!("{name}{suffix}"));
    }
    let parts = names::parts(name).into_iter().map(|part| match part {
        variable if variable.starts_with('$') => format!("stringify!({variable})"),
        text => format!("{text:?}"),
    });
    let parts = parts.chain((!suffix.is_empty()).then(|| format!("{suffix:?}")));
    format!("concat!({})", parts.collect::<Vec<_>>().join(","))
}

fn apply(text: &str, edits: &[Edit]) -> String {
    let mut insertions = Vec::new();
    for (index, edit) in edits.iter().enumerate() {
        if !edit.before.is_empty() {
            // At one offset, outer ranges open first and close last.
            insertions.push((edit.bytes.start, Ok(index), &edit.before));
            insertions.push((edit.bytes.end, Err(Reverse(index)), &edit.after));
        }
    }
    insertions.sort();
    let (mut result, mut copied) = (String::new(), 0);
    for (offset, _, insertion) in insertions {
        result += &text[copied..offset];
        result += insertion;
        copied = offset;
    }
    result + &text[copied..]
}
