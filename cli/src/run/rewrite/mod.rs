//! Finds the bodies in a source file and splices a timer or a counter into each, as text.
//!
//! Nothing is removed and no line break is added, so every line keeps its number.

pub mod allocator;
mod body;
mod counters;
mod crate_index;
mod exclude;
mod lex;
mod macro_bodies;
mod names;
mod splice;
mod syntax;
#[cfg(test)]
mod tests;

pub use body::{Body, Skip, Treatment};
pub use counters::Counters;
pub use crate_index::{CrateIndex, Include};
pub use exclude::exclude;
pub use splice::{Edit, RUNTIME_CRATE, Splicer, assemble};
use syntax::any_mentions;

/// Every body in a file. `is_program` and `is_test` describe the crate that it is a part of.
pub fn find_bodies(
    text: &str,
    crate_index: &CrateIndex,
    is_program: bool,
    is_test: bool,
) -> Vec<Body> {
    lex::tokens(text).map_or_else(Vec::new, |tokens| {
        syntax::Finder::new(crate_index, is_program, is_test).file(tokens)
    })
}

/// Whether the crate with this root may, under some `cfg`, be built without `std`.
pub fn may_be_no_std(text: &str) -> bool {
    let Some(root) = lex::tokens(text).and_then(|all| syn::parse2::<syn::File>(all).ok()) else {
        return false;
    };
    let links_std = |item: &syn::Item| match item {
        syn::Item::ExternCrate(item) => item.ident == "std" && !any_mentions(&item.attrs, "cfg"),
        _ => false,
    };
    any_mentions(&root.attrs, "no_std") && !root.items.iter().any(links_std)
}
