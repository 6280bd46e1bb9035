//! The names of methods and closures: `Type::f`, `<Type as Trait>::f`, `Trait::f` for a default, and
//! `f::{{closure}}`.

use proc_macro2::{Delimiter, TokenTree};

use super::lex::{angle_depths, find_outside_angles, is_punct, is_word};

/// The last part of a closure's name, as in a backtrace.
pub const CLOSURE: &str = "{{closure}}";

/// What goes before the names of the methods in an `impl`, given the tokens between `impl` and `{`.
pub fn impl_prefix(header: &[TokenTree]) -> String {
    let generics = angle_depths(header).take_while(|&depth| depth > 0).count();
    let header = &header[generics..];
    let end = find_outside_angles(header, |token| is_word(token, "where"));
    let header = &header[..end.unwrap_or(header.len())];
    match find_outside_angles(header, |token| is_word(token, "for")) {
        Some(at) => format!(
            "<{} as {}>::",
            type_name(&header[at + 1..]),
            compact(&header[..at])
        ),
        None => format!("{}::", type_name(header)),
    }
}

fn type_name(tokens: &[TokenTree]) -> String {
    let outside = angle_depths(tokens).zip(tokens).filter(|pair| pair.0 == 0);
    compact(&outside.map(|pair| pair.1.clone()).collect::<Vec<_>>())
}

/// Tokens as they are usually written, without references' lifetimes and the leading parts of paths.
fn compact(mut tokens: &[TokenTree]) -> String {
    let mut text = String::new();
    let is_separator = |a, b| is_punct(a, ':') && is_punct(b, ':');
    loop {
        tokens = match tokens {
            [] => return text,
            [a, b, rest @ ..] if is_separator(a, b) => rest,
            [TokenTree::Ident(_), a, b, rest @ ..] if is_separator(a, b) => {
                text.truncate(text.trim_end_matches('$').len());
                rest
            }
            [tick, _, rest @ ..] if is_punct(tick, '\'') && text.ends_with('&') => rest,
            [token, rest @ ..] => {
                push(&mut text, token);
                rest
            }
        };
    }
}

fn push(text: &mut String, token: &TokenTree) {
    let starts_word = matches!(token, TokenTree::Ident(_)) || is_punct(token, '$');
    let after_word = text.ends_with(|c: char| c.is_alphanumeric() || c == '_');
    if text.ends_with([',', ';']) || (starts_word && after_word) {
        text.push(' ');
    }
    *text += &match token {
        TokenTree::Group(group) => {
            let inside = compact(&group.stream().into_iter().collect::<Vec<_>>());
            match group.delimiter() {
                Delimiter::Bracket => format!("[{inside}]"),
                Delimiter::Brace => format!("{{{inside}}}"),
                _ => format!("({inside})"),
            }
        }
        token => token.to_string(),
    };
}

/// Splits a name into text and `$variables`, in order.
pub fn parts(name: &str) -> Vec<&str> {
    let (mut parts, mut rest) = (Vec::new(), name);
    while !rest.is_empty() {
        let end = match rest.strip_prefix('$') {
            Some(variable) => variable
                .find(|c: char| !c.is_alphanumeric() && c != '_')
                .map(|end| end + 1),
            None => rest.find('$'),
        };
        let (part, after) = rest.split_at(end.unwrap_or(rest.len()));
        parts.push(part);
        rest = after;
    }
    parts
}
