use std::path::Path;

use super::*;

fn bodies(text: &str) -> Vec<Body> {
    let mut crate_index = CrateIndex::default();
    crate_index.read(text);
    find_bodies(text, &crate_index, false, false)
}

/// Each body as `name`, or as `name: Reason` if it is skipped.
fn found(text: &str) -> Vec<String> {
    let describe = |body: Body| match body.skipped() {
        Some(why) => format!("{}: {why:?}", body.name),
        None => body.name,
    };
    bodies(text).into_iter().map(describe).collect()
}

fn spliced(text: &str) -> String {
    let splicer = Splicer {
        crate_name: "app",
        file: "src/a \"b\"\\c.rs",
        is_root: false,
        is_program: false,
        is_2015: false,
        shared_names: &[],
    };
    splicer.splice(text, &bodies(text), Vec::new())
}

#[test]
fn methods_are_named_after_their_type_and_trait() {
    let text = "
        impl<T: Fn() -> u8> a::Stack<T> where T: Copy { fn push() { fn inner() {} } }
        impl<'a> std::convert::From<&'a str> for &'a mut [u8] { fn from() {} }
        impl dyn Any { fn r#type() {} }
        trait Shape { fn sides(); fn corners() { || 1; } }";
    let expected = [
        "Stack::push",
        "inner",
        "<&mut[u8] as From<&str>>::from",
        "dyn Any::type",
        "Shape::corners",
        "Shape::corners::{{closure}}",
    ];
    assert_eq!(found(text), expected);
}

#[test]
fn closures_are_named_after_what_they_are_in() {
    let text = "
        fn outer() { || || 1; fn inner() { || 2; } || 3; }
        static TABLE: Lazy = Lazy::new(|| 4);
        impl Shape { const AREA: fn() = || (); }";
    let expected = [
        "outer",
        "outer::{{closure}}",
        "outer::{{closure}}::{{closure}}",
        "inner",
        "inner::{{closure}}",
        "outer::{{closure}}",
        "TABLE::{{closure}}",
        "Shape::AREA::{{closure}}",
    ];
    assert_eq!(found(text), expected);
}

#[test]
fn what_cannot_be_timed_is_counted() {
    let text = "
        const fn a() { || 1; }
        #[unsafe(naked)] extern \"C\" fn b() {}
        unsafe impl std::alloc::GlobalAlloc for A { fn alloc() {} }
        fn c() { async || 1; assert!(f(|x| x)); println!(\"{}\", f(|x| x)); quote!(fn d() {}); }
        #[cfg(test)] mod tests { fn e() {} }
        const M: bool = matches!(x, | A | B) || matches!(x, | A | B if y);
        unknown! { fn f() {} }
        cfg_if::cfg_if! { if #[cfg(unix)] { fn g() {} } else { fn h() {} } }";
    let expected = [
        "a: Const",
        "a::{{closure}}",
        "b: Naked",
        "<A as GlobalAlloc>::alloc: Allocator",
        "c",
        "c::{{closure}}: Async",
        "{{closure}}: InMacro",
        "c::{{closure}}",
        "f: InMacro",
        "g",
        "h",
    ];
    assert_eq!(found(text), expected);
}

#[test]
fn a_macro_that_may_print_its_arguments_is_left_alone() {
    let text = "
        macro_rules! items { ($($item:item)*) => { $($item)* } }
        macro_rules! show { ($item:item) => { stringify!($item) } }
        macro_rules! info { ($item:item) => { show!($item) } }
        items! { fn a() {} }
        info! { fn b() {} }";
    assert_eq!(found(text), ["a", "b: InMacro"]);
}

#[test]
fn functions_in_a_macro_definition_are_named_by_the_compiler() {
    let text = "
        macro_rules! make { (fn $f:ident() {} $t:ty, $b:block) => {
            impl<T> $crate::Trait for $t { fn $f() -> A<{ 1 }> {} const fn c() {} }
            fn given() $b
            struct S { field: fn() }
        } }
        #[macro_export] macro_rules! public { () => { fn p() {} } }";
    let expected = ["<$t as Trait>::$f", "<$t as Trait>::c: Const", "p: InMacro"];
    assert_eq!(found(text), expected);
    assert!(spliced(text).contains(r#"concat!("<",stringify!($t)," as Trait>::",stringify!($f))"#));
}

#[test]
fn every_line_keeps_its_number_and_the_result_parses() {
    let code = "fn é() { \"ü\"; |a| |b| match a { _ => b } + 1; || 'l: { 1 }; || -> u8 { 1 } }\n\
        async fn empty() {}\n\
        async fn tail(a: u8) -> Box<\n dyn Fn() > {\n //! Inner.\n Box::new(move || a)}\n\
        fn only_attributes() {\n #![allow(unused)]\n //! Inner.\n}\n";
    for start in ["", "\u{feff}", "#!/usr/bin/env run\n", "#![allow(x)]\n"] {
        for line_end in ["\n", "\r\n"] {
            let text = format!("{start}{code}").replace('\n', line_end);
            let result = spliced(&text);
            let file = syn::parse_file(&result).unwrap_or_else(|e| panic!("{e}: {result}"));
            let tokens = quote::ToTokens::to_token_stream(&file).to_string();
            assert_eq!(tokens.matches("Site :: new").count(), 9, "{result}");
            assert_eq!(result.lines().count(), text.lines().count());
            for (old, new) in text.lines().zip(result.lines()) {
                let mut new = new.chars();
                assert!(old.chars().all(|c| new.any(|kept| kept == c)), "{old}");
            }
        }
    }
}

#[test]
fn patterns_name_whole_functions() {
    let text = "mod geo {\nimpl Add for Point {\nfn add() {}\n}\n}";
    let matches = |pattern| exclude(&mut bodies(text)[0], pattern, "app", "src/math/mod.rs");
    for pattern in [
        "<Point as Add>::add",
        "<Point as Add>::add (src/math/mod.rs:3)",
        "add",
        "Point::add",
        "Add::add",
        "app::math::geo::Point::add",
        "geo::*",
        "*oin*dd",
        "mod.rs:3",
        "src/math/mod.rs",
        "src/math/*",
    ] {
        assert!(matches(pattern), "{pattern}");
    }
    for pattern in ["ad", "dd", "Line::add", "mod.rs:2", "od.rs:3", "add*d"] {
        assert!(!matches(pattern), "{pattern}");
    }
}

#[test]
fn a_pattern_for_a_function_leaves_its_closures() {
    let text = "mod geo { impl Point { fn parse() {\n|| 1; } } }";
    let matches = |pattern| exclude(&mut bodies(text)[1], pattern, "app", "src/lib.rs");
    for pattern in [
        "closure",
        "closure (src/lib.rs:2)",
        "geo::closure",
        "geo::*",
        "lib.rs:2",
        "{{closure}}",
        "parse::{{closure}}",
        "Point::parse::{{closure}} (src/lib.rs:2)",
    ] {
        assert!(matches(pattern), "{pattern}");
    }
    for pattern in [
        "parse",
        "parse*",
        "*parse*",
        "Point::*",
        "main::{{closure}}",
    ] {
        assert!(!matches(pattern), "{pattern}");
    }
}

#[test]
fn only_files_named_as_code_are_code() {
    let mut crate_index = CrateIndex::default();
    crate_index.read(
        r#"mod a; cfg_if! { mod r#b; } #[cfg_attr(x, path = "../c.rs")] mod d;
        include!("e.in"); include_str!("f.rs"); modules!(g);"#,
    );
    let is_code = |crate_index: &CrateIndex, path| crate_index.is_code(Path::new(path));
    for path in ["src/a.rs", "src/b/mod.rs", "src/../c.rs", "src/e.in"] {
        assert!(is_code(&crate_index, path), "{path}");
    }
    assert!(!is_code(&crate_index, "src/f.rs") && !is_code(&crate_index, "src/g.rs"));
    crate_index.read("macro_rules! modules { ($m:ident) => { mod $m; } }");
    assert!(is_code(&crate_index, "src/g.rs"));
}

#[test]
fn a_crate_that_links_std_anyway_is_not_no_std() {
    assert!(may_be_no_std("#![cfg_attr(not(test), no_std)]"));
    assert!(may_be_no_std("#![no_std] #[cfg(x)] extern crate std;"));
    assert!(!may_be_no_std("#![no_std] extern crate std;"));
    assert!(!may_be_no_std("//! Not no_std.\nfn main() {}"));
}
