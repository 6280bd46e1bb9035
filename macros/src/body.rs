//! Rewrites one function so that it is timed.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Block, Expr, FnArg, Ident, Item, Pat, ReturnType, Signature, Stmt, Type, TypeImplTrait,
    parse_quote,
};

use crate::options::Options;

/// The name of the static that opens a timed body. It also marks the body as done.
const SITE: &str = "__RINGTRACE_SITE";

pub fn time(signature: &mut Signature, block: &mut Block, name: &str, options: &Options) {
    if matches!(block.stmts.first(), Some(Stmt::Item(Item::Static(first))) if first.ident == SITE) {
        return;
    }
    let [site, library] = [SITE, options.library].map(|name| Ident::new(name, Span::call_site()));
    let cat = options
        .cat
        .as_ref()
        .map_or_else(|| quote!(""), |cat| quote!(#cat));
    // With the function's span, these give its place and not the attribute's.
    let place = quote_spanned!(signature.fn_token.span=> file!(), line!());
    let declaration = parse_quote! {
        static #site: ::#library::__private::Site = ::#library::__private::Site::new(#name, #cat, #place);
    };
    if signature.asyncness.is_some() {
        let future = future(signature, block);
        let mut traced = quote!(::#library::__private::traced_at(&#site, #future));
        let output = output_type(&signature.output);
        // The compiler proves `Send` through nested futures only to a fixed depth. Awaiting the
        // traced future would put another around it, so it is returned wherever that is possible.
        if options.keeps_async || matches!(output, Type::Never(_)) || borrows_in_impl(signature) {
            traced.extend(quote!(.await));
        } else {
            signature.asyncness = None;
            // These tokens are of this crate's edition, in which `impl` captures every lifetime.
            signature.output = parse_quote!(-> impl ::core::future::Future<Output = #output>);
        }
        block.stmts = vec![declaration, Stmt::Expr(Expr::Verbatim(traced), None)];
    } else {
        let guard = Ident::new("_guard", Span::mixed_site());
        let enter = parse_quote!(let #guard = ::#library::__private::enter(&#site););
        block.stmts.splice(..0, [declaration, enter]);
    }
}

/// The body as an `async` block that behaves as the function did.
fn future(signature: &mut Signature, block: &Block) -> TokenStream {
    let inputs = signature.inputs.iter_mut().enumerate();
    let bindings: TokenStream = inputs.map(|(index, input)| rebind(index, input)).collect();
    let hint = output_hint(&signature.output);
    // A match arm drops the temporaries of its last expression before the arguments that they borrow.
    quote!(async move { #bindings #hint match () { () => #block } })
}

/// Moves an argument into the block, as the compiler does for an `async fn`, so that all are dropped
/// after the body and last to first, used or not.
fn rebind(index: usize, input: &mut FnArg) -> TokenStream {
    let argument = match input {
        // It cannot be bound again. As a capture it is dropped last, as it should be.
        FnArg::Receiver(receiver) => {
            let this = receiver.self_token;
            return quote!(let _ = &#this;);
        }
        FnArg::Typed(argument) => argument,
    };
    let attributes = argument.attrs.clone();
    argument
        .attrs
        .retain(|attribute| !attribute.path().is_ident("expect"));
    if let Pat::Ident(plain) = &mut *argument.pat
        && plain.by_ref.is_none()
        && plain.subpat.is_none()
    {
        let (mutability, name) = (plain.mutability.take(), &plain.ident);
        return quote!(#(#attributes)* let #mutability #name = #name;);
    }
    let whole = format_ident!("argument{index}", span = Span::mixed_site());
    let pattern = std::mem::replace(&mut *argument.pat, parse_quote!(#whole));
    let conditions = argument
        .attrs
        .iter()
        .filter(|attribute| attribute.path().is_ident("cfg"));
    quote! {
        #(#conditions)* let mut #whole = #whole;
        #(#attributes)* let #pattern = #whole;
    }
}

/// Only an `async fn` may leave out a lifetime in an argument such as `impl Iterator<Item = &str>`.
fn borrows_in_impl(signature: &mut Signature) -> bool {
    struct Search(bool);
    impl VisitMut for Search {
        fn visit_type_impl_trait_mut(&mut self, bounds: &mut TypeImplTrait) {
            self.0 |= quote!(#bounds).to_string().contains(['&', '\'']);
        }
    }
    let mut search = Search(false);
    (signature.inputs.iter_mut()).for_each(|input| search.visit_fn_arg_mut(input));
    search.0
}

fn output_type(output: &ReturnType) -> Type {
    match output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, output) => Type::clone(output),
    }
}

/// A `return` that never runs, and tells the block its type before `?` or a coercion needs it.
fn output_hint(output: &ReturnType) -> TokenStream {
    struct Infer;
    impl VisitMut for Infer {
        fn visit_type_mut(&mut self, part: &mut Type) {
            match part {
                Type::ImplTrait(_) => *part = parse_quote!(_),
                _ => visit_mut::visit_type_mut(self, part),
            }
        }
    }

    let mut output = output_type(output);
    if matches!(output, Type::Never(_)) {
        return TokenStream::new();
    }
    Infer.visit_type_mut(&mut output);
    let never = Ident::new("never", Span::mixed_site());
    quote! {
        if let ::core::option::Option::Some(#never) = ::core::option::Option::None::<#output> {
            return #never;
        }
    }
}
