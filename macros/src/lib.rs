//! The `#[instrument]` attribute of `ringtrace` and `ringtrace-core`. Use it through those crates.

mod body;
mod fragments;
mod items;
mod names;
mod options;

use proc_macro::TokenStream;

// The documentation is on the re-export, where its examples can run.
#[allow(missing_docs)]
#[proc_macro_attribute]
pub fn instrument(arguments: TokenStream, item: TokenStream) -> TokenStream {
    expand(arguments, item, "ringtrace")
}

/// The same, for a crate that depends on `ringtrace-core` alone.
#[proc_macro_attribute]
pub fn instrument_for_core(arguments: TokenStream, item: TokenStream) -> TokenStream {
    expand(arguments, item, "ringtrace_core")
}

fn expand(arguments: TokenStream, item: TokenStream, library: &'static str) -> TokenStream {
    items::expand(library, arguments.into(), item.clone().into())
        .map(TokenStream::from)
        // The item stays, so that one mistake does not cause an error at each of its uses.
        .unwrap_or_else(|error| {
            [error.into_compile_error().into(), item]
                .into_iter()
                .collect()
        })
}
