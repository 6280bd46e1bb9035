//! One spelling for a function's path, whether it comes from either of Rust's manglings or from `type_name`.

pub const CLOSURE: &str = "::{{closure}}";

pub fn demangle(symbol: &str) -> String {
    plain(&addr2line::demangle_auto(symbol.into(), None))
}

/// `path` without generic arguments, so that all instances of a function share it.
pub fn plain(path: &str) -> String {
    let (mut plain, mut rest) = (String::new(), path);
    while let Some(next) = rest.chars().next() {
        let after_name = plain.ends_with(|c: char| c.is_alphanumeric() || c == '_');
        let is_turbofish = rest.starts_with("::<") && !rest.starts_with("::<impl ");
        let arguments = (is_turbofish || next == '<' && after_name).then(|| bracketed(rest));
        if let Some(length) = arguments.flatten() {
            rest = &rest[length..];
        } else if let Some((_, after)) = rest
            .strip_prefix("::{closure#")
            .and_then(|it| it.split_once('}'))
        {
            plain += CLOSURE;
            rest = after;
        } else {
            plain.push(next);
            rest = &rest[next.len_utf8()..];
        }
    }
    // The newer mangling spells a method `<Type>::f`.
    match plain.strip_prefix('<').and_then(|it| it.split_once(">::")) {
        Some((ty, method)) if !ty.contains([' ', '[', '(', '<']) => format!("{ty}::{method}"),
        _ => plain,
    }
}

/// The length of `text` up to and with the `>` that closes its first `<`.
fn bracketed(text: &str) -> Option<usize> {
    let mut depth = 0;
    let closes = |&(at, byte): &(usize, u8)| {
        let is_closing = byte == b'>' && !text[..at].ends_with('-');
        depth += i32::from(byte == b'<') - i32::from(is_closing);
        is_closing && depth == 0
    };
    text.bytes().enumerate().find(closes).map(|(at, _)| at + 1)
}

/// The function that a closure is in, and how many closures deep it is.
pub fn without_closures(path: &str) -> (&str, usize) {
    let parent = path.trim_end_matches(CLOSURE);
    (parent, (path.len() - parent.len()) / CLOSURE.len())
}

#[test]
fn every_spelling_of_a_path_becomes_the_same() {
    for (spellings, expected) in [
        (
            &["a::V<T,A>::push", "<a::V<u8>>::push", "a::V<_>::push"][..],
            "a::V::push",
        ),
        (
            &["a::f::<fn() -> u8>::{closure#12}", "a::f::{{closure}}"],
            "a::f::{{closure}}",
        ),
        (
            &["<a::V<é> as b::From<b::X<u8>>>::from"],
            "<a::V as b::From>::from",
        ),
        (
            &["a::<impl b::Tr<T> for [T]>::f"],
            "a::<impl b::Tr for [T]>::f",
        ),
        (&["<[u8]>::len"], "<[u8]>::len"),
        (&["operator<(A, A)"], "operator<(A, A)"),
    ] {
        for spelling in spellings {
            assert_eq!(plain(spelling), expected);
        }
    }
}
