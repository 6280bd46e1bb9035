//! One spelling for a function's path, whether it comes from either of Rust's manglings or from `type_name`.

use std::path::Path;

pub const CLOSURE: &str = "::{{closure}}";

pub fn demangle(symbol: &str) -> String {
    let name = addr2line::demangle_auto(symbol.into(), None);
    match name.split_once('.') {
        // A C compiler names the pieces and copies of a function `f.cold` or `f.part.0`.
        Some((whole, _)) if name == symbol && !whole.is_empty() => plain(whole),
        _ => plain(&name),
    }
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

/// The path of the module that a Rust file is by convention, with `::` after it. It is empty for any other file.
pub fn module_of(file: &Path) -> String {
    let Some(file) = file.to_str().and_then(|it| it.strip_suffix(".rs")) else {
        return String::new();
    };
    let (package, modules) = file
        .rsplit_once("/src/")
        .unwrap_or(("", file.rsplit('/').next().unwrap_or(file)));
    let words = package.rsplit('/').next().unwrap_or(package).split('-');
    let name = Vec::from_iter(words.take_while(|it| !it.contains('.'))).join("_");
    let parts = [&*name].into_iter().chain(modules.split('/'));
    parts
        .filter(|it| !["", "lib", "main", "mod"].contains(it))
        .flat_map(|it| [it, "::"])
        .collect()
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

#[test]
fn a_file_says_which_module_it_is() {
    for (file, module) in [
        (
            "/r/src/index/tokio-util-0.7.1-rc.1/src/codec/mod.rs",
            "tokio_util::codec::",
        ),
        (
            "/rustc/4a4e/library/std/src/sync/mutex.rs",
            "std::sync::mutex::",
        ),
        ("/app/examples/demo.rs", "demo::"),
        ("/app/src/zstd.c", ""),
    ] {
        assert_eq!(module_of(Path::new(file)), module);
    }
}
