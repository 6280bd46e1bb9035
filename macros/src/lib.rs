//! The `#[instrument]` attribute of `ringtrace`. Use it through that crate.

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
    items::expand(arguments.into(), item.clone().into())
        .map(TokenStream::from)
        // The item stays, so that one mistake does not cause an error at each of its uses.
        .unwrap_or_else(|error| {
            [error.into_compile_error().into(), item]
                .into_iter()
                .collect()
        })
}
