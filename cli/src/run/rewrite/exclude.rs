//! `--exclude-fn`: which bodies a pattern names.

use super::body::{Body, Skip, Treatment};
use super::names;

/// Excludes `body` if `pattern` names it. Also returns true if it might, once a macro has supplied its name.
pub fn exclude(body: &mut Body, pattern: &str, crate_name: &str, file: &str) -> bool {
    // A pattern for a function, such as `Vec3::*`, must not take the closures inside it too.
    let name = match body.is_closure() && !pattern.contains(names::CLOSURE) {
        true => "closure",
        false => &body.name,
    };
    if spellings(name, body, crate_name, file).any(|spelling| glob(pattern, &spelling)) {
        if body.skipped().is_none() {
            body.treatment = Treatment::Skip(Skip::Excluded);
        }
        return true;
    }
    // Only the compiler learns the names that a macro gives its functions.
    let parts = names::parts(&body.name).into_iter();
    let template: String = parts
        .map(|part| if part.starts_with('$') { "*" } else { part })
        .collect();
    let may_match = body.name.contains('$') && glob(&template, pattern);
    if may_match {
        body.excluded_names.push(pattern.into());
    }
    may_match
}

/// Every way to name a body: its row in the table, and each suffix of its path and of its place.
fn spellings(
    name: &str,
    body: &Body,
    crate_name: &str,
    file: &str,
) -> impl Iterator<Item = String> + use<> {
    let line = body.line;
    let mut all = vec![name.into(), format!("{name}{}", body.location(file))];

    let slashes = file.match_indices(['/', '\\']).map(|(at, _)| at + 1);
    for start in [0].into_iter().chain(slashes) {
        all.push(file[start..].into());
        all.push(format!("{}:{line}", &file[start..]));
    }

    let folders = file.trim_end_matches(".rs").rsplit(['/', '\\']);
    let modules = folders
        .take_while(|&folder| folder != "src")
        .filter(|folder| !["mod", "lib", "main"].contains(folder))
        .fold(body.modules.clone(), |inner, outer| {
            format!("{outer}::{inner}")
        });
    let owners = name.strip_prefix('<').and_then(|rest| {
        let (owners, method) = rest.rsplit_once(">::")?;
        let (ty, tr) = owners.split_once(" as ")?;
        Some(vec![format!("{ty}::{method}"), format!("{tr}::{method}")])
    });
    for name in owners.unwrap_or_else(|| vec![name.into()]) {
        let path = format!("::{crate_name}::{modules}{name}");
        let endings = path.match_indices("::").map(|(at, _)| &path[at + 2..]);
        all.extend(endings.map(String::from));
    }
    all.into_iter()
}

/// Whether `pattern`, where `*` stands for any text, is the whole of `text`.
fn glob(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(head).and_then(|t| t.strip_suffix(tail));
    middle
        .split('*')
        .fold(between, |rest, piece| Some(rest?.split_once(piece)?.1))
        .is_some()
}
