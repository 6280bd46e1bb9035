//! Finds functions, methods and closures in a syntax tree.

use std::mem;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::visit_mut::{self, VisitMut};
use syn::{AttrStyle, Attribute, Block, Expr, ReturnType, Signature, Token, Type};

use super::body::{Body, Skip, Treatment};
use super::crate_index::CrateIndex;
use super::{lex, macro_bodies, names};

pub struct Finder<'a> {
    crate_index: &'a CrateIndex,
    is_program: bool,
    is_test: bool,
    /// What goes before the name of a function here: its type or trait.
    prefix: String,
    /// What goes before the name of a closure here: the function, closure or constant that it is in.
    parent: String,
    modules: String,
    /// How many functions and macro calls enclose this place.
    functions: usize,
    macros: usize,
    found: Vec<Body>,
}

impl<'a> Finder<'a> {
    pub fn new(crate_index: &'a CrateIndex, is_program: bool, is_test: bool) -> Self {
        Self {
            crate_index,
            is_program,
            is_test,
            prefix: String::new(),
            parent: String::new(),
            modules: String::new(),
            functions: 0,
            macros: 0,
            found: Vec::new(),
        }
    }

    /// The bodies in a module, or in a file for `include!`. An outer body comes before those in it.
    pub fn file(mut self, tokens: TokenStream) -> Vec<Body> {
        if let Ok(file) = syn::parse2::<syn::File>(tokens.clone()) {
            self.visit_file(&file);
        } else if let Ok(expression) = syn::parse2::<Expr>(tokens.clone()) {
            self.visit_expr(&expression);
        } else {
            self.scan(tokens, true);
        }
        self.found
    }

    fn scan(&mut self, tokens: TokenStream, editable: bool) {
        let first = self.found.len();
        macro_bodies::scan(tokens, &self.prefix, editable, &mut self.found);
        for body in &mut self.found[first..] {
            body.modules.clone_from(&self.modules);
        }
    }

    fn is_compiled_out(&self, attributes: &[Attribute]) -> bool {
        let is_for_tests = |attribute: &Attribute| match &attribute.meta {
            syn::Meta::List(list) => list.path.is_ident("cfg") && list.tokens.to_string() == "test",
            other => other.path().is_ident("test"),
        };
        !self.is_test && attributes.iter().any(is_for_tests)
    }

    fn with_prefix(&mut self, prefix: String, visit: impl FnOnce(&mut Self)) {
        let outer = mem::replace(&mut self.prefix, prefix);
        visit(self);
        self.prefix = outer;
    }

    fn inside(&mut self, parent: &str, visit: impl FnOnce(&mut Self)) {
        let outer = mem::replace(&mut self.parent, format!("{parent}::"));
        visit(self);
        self.parent = outer;
    }

    fn function(&mut self, attributes: &[Attribute], signature: &Signature, block: &Block) {
        if self.is_compiled_out(attributes) {
            return;
        }
        let treatment = if signature.constness.is_some() {
            Treatment::Skip(Skip::Const)
        } else if any_mentions(attributes, "naked") {
            Treatment::Skip(Skip::Naked)
        } else if self.prefix.ends_with(" as GlobalAlloc>::") {
            Treatment::Skip(Skip::Allocator)
        } else if signature.asyncness.is_some() {
            let prologue = future_prologue(signature);
            Treatment::Future { prologue }
        } else {
            Treatment::Block
        };
        let name = format!("{}{}", self.prefix, signature.ident.unraw());
        let mut body = Body::new(
            name.clone(),
            signature.fn_token.span,
            block.span(),
            treatment,
        );
        start_after_inner_attributes(&mut body, attributes, block);
        if let Some(first) = attributes.first().filter(|first| is_outer(first)) {
            body.lines = first.pound_token.span.start().line..=*body.lines.end();
        }
        if body.name == "main" && self.functions == 0 && self.modules.is_empty() {
            let may_be_removed = self.macros > 0 || any_mentions(attributes, "cfg");
            body.main = Some(!may_be_removed && !self.is_test);
        }
        self.add(body);
        self.functions += 1;
        self.inside(&name, |finder| {
            finder.with_prefix(String::new(), |finder| finder.visit_block(block));
        });
        self.functions -= 1;
    }

    fn add(&mut self, mut body: Body) {
        body.modules.clone_from(&self.modules);
        self.found.push(body);
    }

    /// The arguments of a macro that passes them on as code.
    fn arguments(&mut self, name: &str, tokens: TokenStream) {
        let expressions = Punctuated::<Expr, Token![,]>::parse_terminated;
        let statements = Block::parse_within;
        if name == "cfg_if" {
            for token in tokens {
                if let Some(branch) = lex::braces(&token) {
                    self.arguments("", branch.stream());
                }
            }
        } else if let Ok(list) = expressions.parse2(tokens.clone()) {
            // The pattern `| A | B` reads like a closure.
            let count = if name == "matches" { 1 } else { list.len() };
            (list.iter().take(count)).for_each(|each| self.visit_expr(each));
        } else if let Ok(statements) = statements.parse2(tokens.clone()) {
            statements.iter().for_each(|each| self.visit_stmt(each));
        } else if let Ok(items) = many::<syn::ImplItem>.parse2(tokens.clone()) {
            items.iter().for_each(|each| self.visit_impl_item(each));
        } else if name != "matches" {
            self.scan(tokens, false);
        }
    }
}

impl<'ast> Visit<'ast> for Finder<'_> {
    fn visit_attribute(&mut self, _: &Attribute) {}

    fn visit_item_fn(&mut self, item: &syn::ItemFn) {
        self.function(&item.attrs, &item.sig, &item.block);
    }

    fn visit_impl_item_fn(&mut self, item: &syn::ImplItemFn) {
        self.function(&item.attrs, &item.sig, &item.block);
    }

    fn visit_trait_item_fn(&mut self, item: &syn::TraitItemFn) {
        if let Some(block) = &item.default {
            self.function(&item.attrs, &item.sig, block);
        }
    }

    fn visit_item_static(&mut self, item: &syn::ItemStatic) {
        let name = item.ident.unraw().to_string();
        self.inside(&name, |finder| visit::visit_item_static(finder, item));
    }

    fn visit_item_const(&mut self, item: &syn::ItemConst) {
        let name = item.ident.unraw().to_string();
        self.inside(&name, |finder| visit::visit_item_const(finder, item));
    }

    fn visit_impl_item_const(&mut self, item: &syn::ImplItemConst) {
        let name = format!("{}{}", self.prefix, item.ident.unraw());
        self.inside(&name, |finder| visit::visit_impl_item_const(finder, item));
    }

    fn visit_item_impl(&mut self, item: &syn::ItemImpl) {
        if self.is_compiled_out(&item.attrs) {
            return;
        }
        let mut header = TokenStream::new();
        if let Some((path, for_token)) = &item.trait_ {
            path.to_tokens(&mut header);
            for_token.to_tokens(&mut header);
        }
        item.self_ty.to_tokens(&mut header);
        let prefix = names::impl_prefix(&header.into_iter().collect::<Vec<_>>());
        self.with_prefix(prefix, |finder| visit::visit_item_impl(finder, item));
    }

    fn visit_item_trait(&mut self, item: &syn::ItemTrait) {
        let prefix = format!("{}::", item.ident.unraw());
        self.with_prefix(prefix, |finder| visit::visit_item_trait(finder, item));
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if !self.is_compiled_out(&item.attrs) {
            let outer = self.modules.len();
            self.modules += &format!("{}::", item.ident.unraw());
            visit::visit_item_mod(self, item);
            self.modules.truncate(outer);
        }
    }

    fn visit_expr_closure(&mut self, closure: &syn::ExprClosure) {
        let (head, span) = (closure.inputs_begin.span, closure.body.span());
        let name = format!("{}{}", self.parent, names::CLOSURE);
        let mut body = Body::new(name.clone(), head, span, Treatment::Block);
        match &*closure.body {
            Expr::Block(block) if block.label.is_none() && !has_outer(&block.attrs) => {
                start_after_inner_attributes(&mut body, &block.attrs, &block.block);
            }
            _ => (body.bytes, body.treatment) = (span.byte_range(), Treatment::Expression),
        }
        if closure.asyncness.is_some() {
            body.treatment = Treatment::Skip(Skip::Async);
        } else if self.macros > 0 && lex::mentions(closure.body.to_token_stream(), "await") {
            // The macro may take the closure apart, and a guard must not be held across an await.
            body.treatment = Treatment::Skip(Skip::InMacro);
        }
        self.add(body);
        self.inside(&name, |finder| finder.visit_expr(&closure.body));
    }

    fn visit_item_macro(&mut self, item: &syn::ItemMacro) {
        if self.is_compiled_out(&item.attrs) {
            return;
        }
        if item.ident.is_none() {
            return self.visit_macro(&item.mac);
        }
        // An exported macro expands in crates that may not know the timers' name.
        let editable = self.is_program || !any_mentions(&item.attrs, "macro_export");
        let rules: Vec<_> = item.mac.tokens.clone().into_iter().collect();
        let first = self.found.len();
        for pair in rules.windows(2) {
            if let [arrow, TokenTree::Group(expansion)] = pair
                && lex::is_punct(arrow, '>')
            {
                self.scan(expansion.stream(), editable);
            }
        }
        for body in &mut self.found[first..] {
            body.is_in_macro_rules = true;
        }
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        let last = call.path.segments.last();
        let name = last.map_or_else(String::new, |last| last.ident.unraw().to_string());
        self.macros += 1;
        if self.crate_index.treats_arguments_as_code(&name) {
            self.arguments(&name, call.tokens.clone());
        } else if !macro_bodies::is_quotation(&name) {
            self.scan(call.tokens.clone(), false);
        }
        self.macros -= 1;
    }
}

fn many<T: Parse>(input: ParseStream) -> syn::Result<Vec<T>> {
    std::iter::from_fn(|| (!input.is_empty()).then(|| input.parse())).collect()
}

pub fn any_mentions(attributes: &[Attribute], word: &str) -> bool {
    let mentions = |each: &Attribute| lex::mentions(each.meta.to_token_stream(), word);
    attributes.iter().any(mentions)
}

fn is_outer(attribute: &Attribute) -> bool {
    matches!(attribute.style, AttrStyle::Outer)
}

fn has_outer(attributes: &[Attribute]) -> bool {
    attributes.iter().any(is_outer)
}

/// The last inner attribute may be a `//!` comment, so the timer goes before the next token, not after it.
fn start_after_inner_attributes(body: &mut Body, attributes: &[Attribute], block: &Block) {
    if !attributes.iter().all(is_outer) {
        let first = block.stmts.first();
        body.bytes.start = first.map_or(body.bytes.end, |first| first.span().byte_range().start);
    }
}

/// Statements that make an `async move` block behave like the body of this `async fn`.
fn future_prologue(signature: &Signature) -> String {
    struct Bindings(Vec<String>);
    impl Visit<'_> for Bindings {
        fn visit_pat_ident(&mut self, pattern: &syn::PatIdent) {
            self.0.push(pattern.ident.to_string());
        }
    }
    struct InferOpaque;
    impl VisitMut for InferOpaque {
        fn visit_type_mut(&mut self, ty: &mut Type) {
            match ty {
                Type::ImplTrait(_) | Type::Never(_) => *ty = syn::parse_quote!(_),
                _ => visit_mut::visit_type_mut(self, ty),
            }
        }
    }

    let mut bindings = Bindings(Vec::new());
    for input in &signature.inputs {
        match input {
            syn::FnArg::Receiver(_) => bindings.0.push("self".into()),
            syn::FnArg::Typed(typed) if typed.attrs.is_empty() => bindings.visit_pat(&typed.pat),
            syn::FnArg::Typed(_) => {}
        }
    }
    // Captures are dropped in the order of their first use; parameters, last to first.
    let captures = bindings.0.iter().rev();
    let mut prologue: String = captures.map(|name| format!("let _=&{name};")).collect();
    // The first `return` fixes the block's type, so that later values are coerced to it.
    if let ReturnType::Type(_, ty) = &signature.output {
        let mut ty = (**ty).clone();
        InferOpaque.visit_type_mut(&mut ty);
        let ty = ty.to_token_stream().to_string().replace('\n', " ");
        if ty != "_" {
            prologue += &format!("if false{{let __ringtrace: {ty} =loop{{}};return __ringtrace;}}");
        }
    }
    prologue
}
