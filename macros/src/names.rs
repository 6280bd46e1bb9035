//! What goes before a method's name: `Type`, or `<Type as Trait>`.

use quote::ToTokens;
use syn::ext::IdentExt;
use syn::{ItemImpl, Path, Type};

pub fn owner(item: &ItemImpl) -> String {
    let of_type = type_name(&item.self_ty);
    match &item.trait_ {
        Some((path, _)) => format!("<{of_type} as {}>", last_segment(path)),
        None => of_type,
    }
}

fn last_segment(path: &Path) -> String {
    let last = path.segments.last();
    last.map_or_else(String::new, |segment| segment.ident.unraw().to_string())
}

/// Without module paths, generic arguments or lifetimes.
fn type_name(of: &Type) -> String {
    match of {
        Type::Path(path) => last_segment(&path.path),
        Type::Group(group) => type_name(&group.elem),
        Type::Paren(inner) => type_name(&inner.elem),
        Type::Slice(slice) => format!("[{}]", type_name(&slice.elem)),
        Type::Reference(to) if to.mutability.is_some() => format!("&mut {}", type_name(&to.elem)),
        Type::Reference(to) => format!("&{}", type_name(&to.elem)),
        Type::Tuple(tuple) => {
            let parts: Vec<_> = tuple.elems.iter().map(type_name).collect();
            format!("({})", parts.join(", "))
        }
        other => {
            let text = other.to_token_stream().to_string();
            let tight = [(" ;", ";"), (" :: ", "::"), (" < ", "<"), (" >", ">")];
            tight
                .iter()
                .fold(text, |text, (from, to)| text.replace(from, to))
        }
    }
}
