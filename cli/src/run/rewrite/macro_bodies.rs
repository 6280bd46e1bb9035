//! Finds functions in tokens that have no syntax tree: macros, and 2015 code that `syn` refuses.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};

use super::body::{Body, Skip, Treatment};
use super::lex::{self, braces, find_outside_angles, is_punct, is_word};
use super::names;

/// Adds the bodies in `tokens`. Unless `editable`, they are only counted.
pub fn scan(tokens: TokenStream, prefix: &str, editable: bool, found: &mut Vec<Body>) {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let mut at = 0;
    while let Some(token) = tokens.get(at) {
        let (before, rest) = tokens.split_at(at);
        at += 1;
        if let Some((name, arguments)) = lex::macro_call(rest) {
            if !is_quotation(&name) {
                scan(arguments.stream(), prefix, false, found);
            }
            at += 2;
        } else if is_word(token, "macro_rules") && rest.len() > 3 {
            scan(rest[1..4].iter().cloned().collect(), "", false, found);
            at += 3;
        } else if let Some((header, block)) = item(rest) {
            let mut inner_prefix = String::new();
            let mut editable = editable;
            if is_word(token, "fn") {
                found.push(function(before, rest, prefix, block, editable));
            } else if is_word(token, "trait") {
                inner_prefix = name_at(header).map_or(inner_prefix, |name| name + "::");
            } else {
                editable &= !header.iter().any(|token| is_word(token, "GlobalAlloc"));
                // A name is built from single `$variables`, which cannot express a `$(...)` repetition.
                inner_prefix = Some(names::impl_prefix(header))
                    .filter(|prefix| !prefix.contains("$("))
                    .unwrap_or_default();
            }
            scan(block.stream(), &inner_prefix, editable, found);
            at += header.len() + 1;
        } else if let TokenTree::Group(group) = token {
            let is_attribute = group.delimiter() == Delimiter::Bracket
                && before.last().is_some_and(|last| is_punct(last, '#'));
            if !is_attribute {
                scan(group.stream(), prefix, editable, found);
            }
        } else if is_punct(token, '|') && before.last().is_none_or(precedes_expression) {
            let (span, skip) = (token.span(), Treatment::Skip(Skip::InMacro));
            found.push(Body::new(names::CLOSURE.into(), span, span, skip));
        }
    }
}

/// Whether a macro's arguments are data, however much they look like code.
pub fn is_quotation(name: &str) -> bool {
    name == "stringify" || name.contains("quote")
}

fn precedes_expression(token: &TokenTree) -> bool {
    is_punct(token, ',') || is_punct(token, '=') || is_word(token, "move")
}

/// The header, after its keyword, and the block of the `fn`, `impl` or `trait` that `tokens` begin with.
fn item(tokens: &[TokenTree]) -> Option<(&[TokenTree], &Group)> {
    let (keyword, rest) = tokens.split_first()?;
    let is_named = is_word(keyword, "fn") || is_word(keyword, "trait");
    if !(is_word(keyword, "impl") || (is_named && name_at(rest).is_some())) {
        return None;
    }
    // A function whose block is a `$variable` ends where the next item begins.
    let ends = |token: &TokenTree| {
        let ends_item = ["fn", "struct", "enum", "mod", "trait"];
        braces(token).is_some()
            || is_punct(token, ';')
            || is_punct(token, '!') && !is_named
            || ends_item.iter().any(|word| is_word(token, word))
    };
    let end = find_outside_angles(rest, ends)?;
    Some((&rest[..end], braces(&rest[end])?))
}

fn name_at(tokens: &[TokenTree]) -> Option<String> {
    match tokens {
        [TokenTree::Ident(name), ..] => Some(name.to_string()),
        [dollar, TokenTree::Ident(name), ..] if is_punct(dollar, '$') => Some(format!("${name}")),
        _ => None,
    }
}

fn function(
    before: &[TokenTree],
    from_fn: &[TokenTree],
    prefix: &str,
    block: &Group,
    editable: bool,
) -> Body {
    let qualifiers = before.iter().rev();
    let qualifiers =
        qualifiers.take_while(|token| braces(token).is_none() && !is_punct(token, ';'));
    let qualifiers: TokenStream = qualifiers.cloned().collect();
    let is = |word| lex::mentions(qualifiers.clone(), word);
    let treatment = if is("const") {
        Treatment::Skip(Skip::Const)
    } else if is("naked") {
        Treatment::Skip(Skip::Naked)
    } else if !editable || is("async") || lex::mentions(block.stream(), "await") {
        Treatment::Skip(Skip::InMacro)
    } else {
        Treatment::Block
    };
    let name = format!("{prefix}{}", name_at(&from_fn[1..]).unwrap_or_default());
    let mut body = Body::new(name, from_fn[0].span(), block.span(), treatment);
    let statements: Vec<_> = block.stream().into_iter().collect();
    let attributes = lex::inner_attributes(&statements).count();
    if attributes > 0 {
        let first = statements.get(3 * attributes);
        body.bytes.start = first.map_or(body.bytes.end, |first| first.span().byte_range().start);
    }
    body
}
