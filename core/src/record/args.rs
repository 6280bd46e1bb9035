//! What can be an argument.

use std::borrow::Cow;
use std::fmt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use super::entry::{Arg, Value};
use super::slot::part;

/// A value that is recorded without formatting: an integer, a float, a `bool`, a `str` or a `Path`,
/// or an owner of one. `format_args!` works too. The trait is sealed.
///
/// An integer beyond `i64`, NaN and the infinities reach the file as strings, which is how viewers read
/// them right. A path that is not UTF-8 gets replacement characters.
#[diagnostic::on_unimplemented(
    note = "write `%value` to record it with Display, or `?value` with Debug"
)]
pub trait ArgValue: Sealed {}

impl<T: Sealed + ?Sized> ArgValue for T {}

/// The conversion behind [`ArgValue`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be recorded as it is",
    note = "write `%value` to record it with Display, or `?value` with Debug"
)]
pub trait Sealed {
    /// The value under `key`, as a ring takes it.
    fn to_arg(&self, key: &'static str) -> Arg<'_>;
}

/// The argument `key = value`, for the macros.
#[inline(always)]
pub fn arg<'a, T: ArgValue + ?Sized>(key: &'static str, value: &'a T) -> Arg<'a> {
    value.to_arg(key)
}

/// A key without the `r#` of a raw identifier.
#[inline]
pub const fn key(spelled: &'static str) -> &'static str {
    match spelled.as_bytes() {
        [b'r', b'#', ..] => spelled.split_at(2).1,
        _ => spelled,
    }
}

macro_rules! convert {
    ($([$($generics:tt)*] $type:ty),+ => |$value:ident| $body:expr) => {$(
        #[allow(clippy::unnecessary_cast, clippy::useless_conversion, reason = "one body serves several types")]
        impl<$($generics)*> Sealed for $type {
            #[inline(always)]
            fn to_arg(&self, key: &'static str) -> Arg<'_> {
                let $value = self;
                Arg(key, $body)
            }
        }
    )+};
}

#[inline(always)]
fn wide(tag: u8, bits: u128) -> Value<'static> {
    Value::Words(tag, [bits as u64, (bits >> 64) as u64])
}

convert!([] i8, [] i16, [] i32, [] i64, [] i128, [] isize => |int| wide(part::INT, *int as i128 as u128));
convert!([] u8, [] u16, [] u32, [] u64, [] u128, [] usize => |int| wide(part::UINT, *int as u128));
convert!([] f32, [] f64 => |float| Value::Words(part::FLOAT, [f64::from(*float).to_bits(), 0]));
convert!([] bool => |flag| Value::Words(part::BOOL, [u64::from(*flag), 0]));
convert!([] str, [] String => |text| Value::Bytes(part::STR, text.as_bytes()));
convert!([] Path, [] PathBuf => |path| Value::Bytes(part::STR, path.as_os_str().as_encoded_bytes()));
convert!([] fmt::Arguments<'_> => |shown| Value::Display(shown));
convert!(
    [T: Sealed + ?Sized] &T,
    [T: Sealed + ?Sized] &mut T,
    [T: Sealed + ?Sized] Box<T>,
    [T: Sealed + ?Sized] Rc<T>,
    [T: Sealed + ?Sized] Arc<T>,
    [T: Sealed + ToOwned + ?Sized] Cow<'_, T>
    => |owner| T::to_arg(owner, "").1
);
