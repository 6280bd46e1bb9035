//! The attribute's arguments.

use proc_macro2::TokenStream;
use syn::parse::Parser;
use syn::{Attribute, Expr, LitStr, Meta, Token};

#[derive(Clone, Default)]
pub struct Options {
    pub name: Option<String>,
    pub cat: Option<Expr>,
    pub skip: bool,
    /// Another attribute, on this item or around it, may look for the word `async`.
    pub keeps_async: bool,
    /// The crate that the expansion calls.
    pub library: &'static str,
}

/// Attributes that mean the same on an `async fn` and on a function that returns a future.
const INERT: [&str; 10] = [
    "allow",
    "cfg",
    "cold",
    "deny",
    "deprecated",
    "doc",
    "forbid",
    "inline",
    "rustfmt",
    "warn",
];

impl Options {
    pub fn parse(arguments: TokenStream) -> syn::Result<Self> {
        let mut options = Self::default();
        let parser = syn::meta::parser(|argument| {
            let repeated = if argument.path.is_ident("name") {
                let name: LitStr = argument.value()?.parse()?;
                if name.value().is_empty() {
                    return Err(syn::Error::new(name.span(), "the name is empty"));
                }
                options.name.replace(name.value()).is_some()
            } else if argument.path.is_ident("cat") {
                options.cat.replace(argument.value()?.parse()?).is_some()
            } else if argument.path.is_ident("skip") {
                if !argument.input.is_empty() && !argument.input.peek(Token![,]) {
                    let message = "`skip` takes no list: it leaves the whole item untimed, and arguments are never recorded";
                    return Err(argument.error(message));
                }
                std::mem::replace(&mut options.skip, true)
            } else {
                return Err(argument.error("expected `name = \"..\"`, `cat = \"..\"` or `skip`"));
            };
            match repeated {
                true => Err(argument.error("this argument is given twice")),
                false => Ok(()),
            }
        });
        parser.parse2(arguments)?;
        Ok(options)
    }

    /// The options of an item inside one that has these: its own attribute's, with `cat` inherited.
    ///
    /// That attribute stays where it is, since a bare `instrument` may be another crate's. If it is
    /// ours, it finds the work done, and reports its own mistakes.
    pub fn inside(&self, attributes: &[Attribute]) -> Self {
        let mut own = attributes.iter().find_map(Self::of).unwrap_or_default();
        own.cat = own.cat.or_else(|| self.cat.clone());
        (own.keeps_async, own.library) = (self.keeps_async, self.library);
        own.beside(attributes)
    }

    /// These options, for an item that also has `attributes`.
    pub fn beside(mut self, attributes: &[Attribute]) -> Self {
        let is_inert = |attribute: &Attribute| {
            let first = attribute.path().segments.first();
            first.is_some_and(|first| INERT.iter().any(|name| first.ident == name))
        };
        self.keeps_async |= !attributes.iter().all(is_inert);
        self
    }

    fn of(attribute: &Attribute) -> Option<Self> {
        let segments = attribute.path().segments.iter();
        let path: Vec<_> = segments.map(|segment| segment.ident.to_string()).collect();
        if path != ["instrument"] && path != ["ringtrace", "instrument"] {
            return None;
        }
        match &attribute.meta {
            Meta::List(list) => Self::parse(list.tokens.clone()).ok(),
            _ => None,
        }
    }
}
