//! Source text to tokens whose spans are byte offsets in that text, and small questions about tokens.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};

/// The tokens of a file, if it is made of Rust tokens.
pub fn tokens(text: &str) -> Option<TokenStream> {
    let start = code_start(text);
    (" ".repeat(start) + &text[start..]).parse().ok()
}

/// The offset after a byte order mark and a `#!` line.
pub fn code_start(text: &str) -> usize {
    let code = text.strip_prefix('\u{feff}').unwrap_or(text);
    let shebang = code
        .strip_prefix("#!")
        .is_some_and(|rest| !rest.trim_start().starts_with('['));
    let skipped = match shebang {
        true => code.find('\n').map_or(code.len(), |end| end + 1),
        false => 0,
    };
    text.len() - code.len() + skipped
}

pub fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident == word)
}

pub fn is_punct(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == mark)
}

pub fn braces(token: &TokenTree) -> Option<&Group> {
    match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Some(group),
        _ => None,
    }
}

/// Whether `word` occurs at any depth.
pub fn mentions(tokens: TokenStream, word: &str) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Group(group) => mentions(group.stream(), word),
        token => is_word(&token, word),
    })
}

/// The value of a string literal.
pub fn string(token: &TokenTree) -> Option<String> {
    let literal = syn::parse2::<syn::LitStr>(token.clone().into());
    literal.ok().map(|literal| literal.value())
}

/// The bracketed part of each `#![...]` that `tokens` begin with.
pub fn inner_attributes(tokens: &[TokenTree]) -> impl Iterator<Item = &Group> {
    tokens.chunks(3).map_while(|chunk| match chunk {
        [hash, bang, TokenTree::Group(group)] if is_punct(hash, '#') && is_punct(bang, '!') => {
            Some(group)
        }
        _ => None,
    })
}

/// The name and arguments of the `name!(...)` that `tokens` begin with.
pub fn macro_call(tokens: &[TokenTree]) -> Option<(String, &Group)> {
    const BEFORE_NEGATION: [&str; 6] = ["if", "while", "match", "return", "in", "break"];
    match tokens {
        [TokenTree::Ident(name), bang, TokenTree::Group(group), ..]
            if is_punct(bang, '!') && !BEFORE_NEGATION.iter().any(|word| name == word) =>
        {
            Some((name.to_string(), group))
        }
        _ => None,
    }
}

/// How many `<` are open around each token. A bracket counts as inside itself.
pub fn angle_depths(tokens: &[TokenTree]) -> impl Iterator<Item = usize> {
    tokens.iter().enumerate().scan(0, |open, (at, token)| {
        *open += usize::from(is_punct(token, '<'));
        let depth = *open;
        let is_arrow = at > 0 && is_punct(&tokens[at - 1], '-');
        if is_punct(token, '>') && !is_arrow {
            *open = depth.saturating_sub(1);
        }
        Some(depth)
    })
}

/// The index of the first token that is `wanted` and outside angle brackets.
pub fn find_outside_angles(
    tokens: &[TokenTree],
    wanted: impl Fn(&TokenTree) -> bool,
) -> Option<usize> {
    angle_depths(tokens)
        .zip(tokens)
        .position(|(depth, token)| depth == 0 && wanted(token))
}
