//! Finds the functions in the item that has the attribute.

use proc_macro2::{Span, TokenStream};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::{Attribute, Block, Error, ImplItem, Item, Meta, Signature, TraitItem};

use crate::options::Options;
use crate::{body, fragments, names};

const MISPLACED: &str =
    "#[instrument] goes on a function with a body, an `impl`, a trait or an inline module";

pub fn expand(
    library: &'static str,
    arguments: TokenStream,
    tokens: TokenStream,
) -> syn::Result<TokenStream> {
    let options = Options {
        library,
        ..Options::parse(arguments)?
    };
    let mut item = fragments::parse(tokens)?;
    let attributes = match &item {
        Item::Fn(function) => {
            if let Some(reason) = obstacle(&function.attrs, &function.sig).filter(|_| !options.skip)
            {
                return Err(Error::new(function.sig.ident.span(), reason));
            }
            &function.attrs
        }
        Item::Impl(item) => &item.attrs,
        Item::Trait(item) => &item.attrs,
        Item::Mod(module) if module.content.is_some() => &module.attrs,
        _ => return Err(Error::new(Span::call_site(), MISPLACED)),
    };
    let options = options.beside(attributes);
    visit(&mut item, &options, None);
    Ok(item.into_token_stream())
}

/// Why a function cannot be timed. In an `impl` or a module it is passed over.
fn obstacle(attributes: &[Attribute], signature: &Signature) -> Option<&'static str> {
    let is_naked = |attribute: &Attribute| matches!(&attribute.meta, Meta::List(list) if list.path.is_ident("unsafe") && list.tokens.to_string() == "naked");
    if signature.constness.is_some() {
        Some("a `const fn` cannot be timed: it may run at compile time")
    } else {
        (attributes.iter().any(is_naked)).then_some("a naked function cannot be timed")
    }
}

/// `prefix` comes from the `name` of an enclosing module.
fn visit(item: &mut Item, options: &Options, prefix: Option<&str>) {
    if options.skip {
        return;
    }
    let owner = |default: String| options.name.clone().unwrap_or(joined(prefix, &default));
    match item {
        Item::Fn(f) => function(&f.attrs, &mut f.sig, &mut f.block, options, prefix),
        Item::Impl(item) => {
            let owner = owner(names::owner(item));
            for member in &mut item.items {
                if let ImplItem::Fn(f) = member {
                    let options = options.inside(&f.attrs);
                    function(&f.attrs, &mut f.sig, &mut f.block, &options, Some(&owner));
                }
            }
        }
        Item::Trait(item) => {
            let owner = owner(item.ident.unraw().to_string());
            for member in &mut item.items {
                if let TraitItem::Fn(f) = member
                    && let Some(block) = &mut f.default
                {
                    // A trait's signatures are what others implement, so they stay as written.
                    let options = Options {
                        keeps_async: true,
                        ..options.inside(&f.attrs)
                    };
                    function(&f.attrs, &mut f.sig, block, &options, Some(&owner));
                }
            }
        }
        Item::Mod(module) => {
            for member in module.content.iter_mut().flat_map(|(_, items)| items) {
                let own = match &*member {
                    Item::Fn(item) => options.inside(&item.attrs),
                    Item::Impl(item) => options.inside(&item.attrs),
                    Item::Trait(item) => options.inside(&item.attrs),
                    Item::Mod(item) => options.inside(&item.attrs),
                    _ => continue,
                };
                visit(member, &own, options.name.as_deref().or(prefix));
            }
        }
        _ => {}
    }
}

fn function(
    attributes: &[Attribute],
    signature: &mut Signature,
    block: &mut Block,
    options: &Options,
    prefix: Option<&str>,
) {
    if !options.skip && obstacle(attributes, signature).is_none() {
        let default = || joined(prefix, &signature.ident.unraw().to_string());
        let name = options.name.clone().unwrap_or_else(default);
        body::time(signature, block, &name, options);
    }
}

fn joined(prefix: Option<&str>, name: &str) -> String {
    prefix.map_or_else(|| name.to_owned(), |prefix| format!("{prefix}::{name}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_misuse_is_an_error_that_says_what_is_wrong() {
        for (arguments, item, message) in [
            ("", "struct S;", "goes on a function"),
            ("", "mod elsewhere;", "inline module"),
            ("", "fn declared(&self);", "with a body"),
            ("", "const fn f() {}", "`const fn` cannot be timed"),
            ("", "#[unsafe(naked)] fn f() {}", "naked function"),
            ("level = 1", "fn f() {}", "expected `name"),
            ("name = 1", "fn f() {}", "string literal"),
            ("name = \"\"", "fn f() {}", "name is empty"),
            ("cat = \"a\", cat = \"b\"", "fn f() {}", "given twice"),
            ("skip(x)", "fn f(x: u8) {}", "takes no list"),
        ] {
            let error = expand(
                "ringtrace",
                arguments.parse().unwrap(),
                item.parse().unwrap(),
            )
            .unwrap_err();
            assert!(error.to_string().contains(message), "{item}: {error}");
        }
    }
}
