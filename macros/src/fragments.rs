//! Items that a `macro_rules!` made. Its fragments arrive in invisible brackets, which the compiler
//! ignores once they have passed through a procedural macro.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, Item, parse_quote};

/// Parses an item so that it still means the same when it is printed.
pub fn parse(tokens: TokenStream) -> syn::Result<Item> {
    let mut item: Item = syn::parse2(tokens.clone())
        .or_else(|error| syn::parse2(bare_blocks(tokens).ok_or(error)?))?;
    Parenthesize.visit_item_mut(&mut item);
    Ok(item)
}

/// Keeps `$sum * 2` from becoming `a + b * 2`.
struct Parenthesize;

impl VisitMut for Parenthesize {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        visit_mut::visit_expr_mut(self, expr);
        if let Expr::Group(group) = expr
            && let inner = &*group.expr
            && !matches!(
                inner,
                Expr::Path(_) | Expr::Lit(_) | Expr::Macro(_) | Expr::Block(_)
            )
        {
            let attributes = &group.attrs;
            *expr = parse_quote!(#(#attributes)* (#inner));
        }
    }
}

/// Takes the brackets off each `$block`: with them, `syn` does not accept one as a statement. `None`
/// if there is none. Groups without one are left as they came, and so keep their own fragments whole.
fn bare_blocks(tokens: TokenStream) -> Option<TokenStream> {
    let mut changed = false;
    let bare = |token| {
        let TokenTree::Group(group) = &token else {
            return token;
        };
        if group.delimiter() == Delimiter::None
            && let [TokenTree::Group(block)] = &Vec::from_iter(group.stream())[..]
            && block.delimiter() == Delimiter::Brace
        {
            changed = true;
            return block.clone().into();
        }
        let Some(inside) = bare_blocks(group.stream()) else {
            return token;
        };
        changed = true;
        let mut rebuilt = Group::new(group.delimiter(), inside);
        rebuilt.set_span(group.span());
        rebuilt.into()
    };
    let tokens = tokens.into_iter().map(bare).collect();
    changed.then_some(tokens)
}
