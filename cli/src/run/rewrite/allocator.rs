//! Puts the runtime's wrapper before a program's global allocator.

use proc_macro2::{Group, TokenStream, TokenTree};

use super::lex::{self, is_punct, is_word};
use super::macro_bodies::is_quotation;
use super::splice::{Edit, RUNTIME};

/// The edits of a file. It has none unless it sets a global allocator.
pub fn edits(text: &str) -> Vec<Edit> {
    let mut edits = Vec::new();
    if text.contains("global_allocator") {
        wrap_allocators(lex::tokens(text).unwrap_or_default(), &mut edits);
    }
    edits
}

pub(super) fn wrapper(id: usize, inner: &str) -> String {
    format!(
        "static __RINGTRACE_ALLOCATOR_{id}: {RUNTIME}::allocator::Wrapper={RUNTIME}::wrapper!({inner});"
    )
}

/// Puts a wrapper right after each `#[global_allocator]`. It so takes that attribute from the
/// project's allocator, which it calls. Both get all of the `#[cfg]`s.
fn wrap_allocators(tokens: TokenStream, edits: &mut Vec<Edit>) {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let mut attributes = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        match (&tokens[..at], token, tokens.get(at + 1)) {
            ([.., hash], TokenTree::Group(attribute), _) if is_punct(hash, '#') => {
                attributes.push(attribute)
            }
            (_, keyword, Some(TokenTree::Ident(name))) if is_word(keyword, "static") => {
                let is_ours = |it: &&Group| lex::mentions(it.stream(), "global_allocator");
                if let Some(index) = attributes.iter().position(is_ours) {
                    let cfgs = |attributes: &[&Group]| -> String {
                        let is_cfg = |it: &&&Group| {
                            it.stream()
                                .into_iter()
                                .next()
                                .is_some_and(|first| is_word(&first, "cfg"))
                        };
                        attributes
                            .iter()
                            .filter(is_cfg)
                            .map(|cfg| format!("#{cfg}"))
                            .collect()
                    };
                    let end = attributes[index].span().byte_range().end;
                    let (earlier, later) = attributes.split_at(index);
                    edits.push(Edit {
                        bytes: end..end,
                        before: cfgs(later) + &wrapper(end, &name.to_string()) + &cfgs(earlier),
                        after: String::new(),
                    });
                }
                attributes.clear();
            }
            ([.., name, _], TokenTree::Group(_), _)
                if is_quotation(&name.to_string()) && is_punct(&tokens[at - 1], '!') => {}
            (_, TokenTree::Group(group), _) => wrap_allocators(group.stream(), edits),
            _ => {}
        }
        if is_punct(token, ';') || lex::braces(token).is_some() {
            attributes.clear();
        }
    }
}
