//! What one file cannot tell: which files are code, and which macros treat their arguments as code.
//!
//! The compiler lists the files that a crate reads, but not why. A `.rs` file may be text for
//! `include_str!`, and an edit to that would change what the program prints.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::Path;

use proc_macro2::{Group, TokenStream, TokenTree};

use super::lex::{self, is_punct, is_word};

/// Well-known macros that never turn an argument into text, as `assert!` and `dbg!` do.
const CODE_ONLY_MACROS: &str = "\
    anyhow assert_eq assert_ne bail cfg cfg_if debug debug_assert_eq debug_assert_ne eprint \
    eprintln error format format_args info join matches panic pin print println ready \
    thread_local todo trace try try_join unimplemented unreachable vec warn write writeln";

/// An `include!`, `include_str!` or `include_bytes!` that the mirror may have to redirect.
pub enum Include {
    /// The data at this literal path.
    Data { path: String, bytes: Range<usize> },
    /// Code from a build script's folder. The bytes are those of the argument.
    Generated { bytes: Range<usize> },
}

#[derive(Default)]
pub struct CrateIndex {
    modules: HashSet<String>,
    /// File names in `#[path]` and `include!`.
    file_names: HashSet<String>,
    /// Some macro declares `mod $name;`, so any word given to a macro may be a module.
    has_module_macro: bool,
    macro_words: HashSet<String>,
    /// Each of the crate's own macros, with the macros that it calls.
    macros: HashMap<String, HashSet<String>>,
}

impl CrateIndex {
    /// Learns from a file, and returns its includes.
    pub fn read(&mut self, text: &str) -> Vec<Include> {
        let mut includes = Vec::new();
        if let Some(tokens) = lex::tokens(text) {
            self.walk(tokens, false, None, &mut includes);
        }
        includes
    }

    /// Whether a file that was read so far names `path` as a module or as included code.
    pub fn is_code(&self, path: &Path) -> bool {
        let name = file_name(path);
        let module = match name.strip_suffix(".rs") {
            Some("mod") => path.parent().map(file_name),
            stem => stem,
        };
        self.file_names.contains(name)
            || module.is_some_and(|module| {
                self.modules.contains(module)
                    || (self.has_module_macro && self.macro_words.contains(module))
            })
    }

    /// Whether an edit to this macro's arguments can only change code, never a string.
    pub fn treats_arguments_as_code(&self, name: &str) -> bool {
        let (mut seen, mut pending) = (HashSet::new(), vec![name]);
        while let Some(name) = pending.pop() {
            match self.macros.get(name) {
                _ if !seen.insert(name) => {}
                Some(called) => pending.extend(called.iter().map(String::as_str)),
                None if CODE_ONLY_MACROS.split(' ').any(|known| known == name) => {}
                None => return false,
            }
        }
        true
    }

    fn walk(
        &mut self,
        tokens: TokenStream,
        in_macro: bool,
        defining: Option<&str>,
        includes: &mut Vec<Include>,
    ) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        for (at, token) in tokens.iter().enumerate() {
            self.declaration(&tokens[at..]);
            if let Some((name, arguments)) = lex::macro_call(&tokens[at..]) {
                includes.extend(self.include(&name, arguments));
                if let Some(called) = defining.and_then(|name| self.macros.get_mut(name)) {
                    called.insert(name);
                }
            }
            match (token, &tokens[..at]) {
                (TokenTree::Group(rules), [.., keyword, _, name])
                    if is_word(keyword, "macro_rules") =>
                {
                    let name = name.to_string();
                    self.macros.entry(name.clone()).or_default();
                    self.walk(rules.stream(), true, Some(&name), includes);
                }
                (TokenTree::Group(group), before) => {
                    let is_call = before.last().is_some_and(|last| is_punct(last, '!'));
                    self.walk(group.stream(), in_macro || is_call, defining, includes);
                }
                (TokenTree::Ident(word), _) if in_macro => {
                    self.macro_words.insert(word.to_string());
                }
                _ => {}
            }
        }
    }

    /// Notes the `mod name;` or `path = "file"` that `tokens` begin with.
    fn declaration(&mut self, tokens: &[TokenTree]) {
        let [first, second, third, ..] = tokens else {
            return;
        };
        if is_word(first, "mod") {
            self.has_module_macro |= is_punct(second, '$');
            if is_punct(third, ';') {
                let name = second.to_string();
                self.modules.insert(name.trim_start_matches("r#").into());
            }
        } else if is_word(first, "path") && is_punct(second, '=') {
            self.name_file(third);
        }
    }

    fn name_file(&mut self, literal: &TokenTree) {
        if let Some(path) = lex::string(literal) {
            self.file_names.insert(file_name(Path::new(&path)).into());
        }
    }

    fn include(&mut self, name: &str, arguments: &Group) -> Option<Include> {
        if !matches!(name, "include" | "include_str" | "include_bytes") {
            return None;
        }
        let argument = arguments.stream().into_iter();
        let argument: Vec<_> = argument.take_while(|token| !is_punct(token, ',')).collect();
        let (first, last) = (argument.first()?, argument.last()?);
        let bytes = first.span().byte_range().start..last.span().byte_range().end;
        if name != "include" {
            return lex::string(first).map(|path| Include::Data { path, bytes });
        }
        let TokenTree::Group(pieces) = last else {
            self.name_file(last);
            return None;
        };
        let pieces: Vec<_> = pieces.stream().into_iter().collect();
        let (name, variable) = lex::macro_call(&pieces)?;
        let variable = lex::string(&variable.stream().into_iter().next()?)?;
        let file = pieces.iter().rfind(|piece| !is_punct(piece, ','))?;
        (name == "env" && variable == "OUT_DIR").then(|| {
            self.name_file(file);
            Include::Generated { bytes }
        })
    }
}

fn file_name(path: &Path) -> &str {
    path.file_name()
        .and_then(|name| name.to_str())
        .unwrap_or("")
}
