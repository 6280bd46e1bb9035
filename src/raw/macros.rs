//! `trace_event!`, and the JSON literals that it takes.

use ringtrace_writer::json::spell;
use serde_json::Value;

/// Records a raw [`Event`](crate::Event), or a `B`/`E` pair around a block.
///
/// The keys are `Event`'s setters; an unknown one is a compile error. `args`, `metadata` and `extra`
/// also take a JSON object, whose values are anything that implements `Serialize`. With the gate off,
/// nothing but the block is evaluated.
///
/// A block yields its value. Its `E` is recorded on `return`, `?`, `break` and a panic too. The pair
/// counts as two events, which are refused together. The keys go on the `B`, except `ph`, which is ignored.
///
/// ```
/// use ringtrace::trace_event;
///
/// # fn run(_: &str) -> usize { 3 }
/// let (name, sql) = ("ada", "select 1");
/// trace_event!("login", cat = "auth", args = { "user": name, "roles": ["admin"] });
/// let rows = trace_event!("query", cat = "db", { run(sql) });
/// assert_eq!(rows, 3);
/// ```
///
/// ```compile_fail
/// ringtrace::trace_event!("login", colour = "red");
/// ```
#[macro_export]
macro_rules! trace_event {
    ($name:literal $(, $($rest:tt)*)?) => {
        $crate::__raw!(@next ($name) "" [] $($($rest)*)?)
    };
    ($name:expr $(, $($rest:tt)*)?) => {
        $crate::__raw!(@next (<str as $crate::__private::ToOwned>::to_owned(&$name)) "" [] $($($rest)*)?)
    };
}

/// Gathers the name, a literal category for the filter, and the setters.
#[doc(hidden)]
#[macro_export]
macro_rules! __raw {
    (@next $name:tt $old:tt [$($set:tt)*] cat = $cat:literal $(, $($rest:tt)*)?) => {
        $crate::__raw!(@next $name $cat [$($set)* .cat($cat)] $($($rest)*)?)
    };
    (@next $name:tt $cat:tt [$($set:tt)*] $key:ident = { $($key_1:tt : $($json:tt)*)? } $(, $($rest:tt)*)?) => {
        $crate::__raw!(@next $name $cat [$($set)* .$key($crate::__json!({ $($key_1 : $($json)*)? }))] $($($rest)*)?)
    };
    (@next $name:tt $cat:tt [$($set:tt)*] $key:ident = $value:expr $(, $($rest:tt)*)?) => {
        $crate::__raw!(@next $name $cat [$($set)* .$key($value)] $($($rest)*)?)
    };
    (@next ($name:expr) $cat:tt [$($set:tt)*] $body:block $(,)?) => {{
        let gate = $crate::__raw!(@gate $cat);
        let _block = if gate.traces() {
            $crate::__private::begin_block($crate::__private::untimed_event($name.into()) $($set)*)
        } else {
            gate.no_span()
        };
        $body
    }};
    (@next ($name:expr) $cat:tt [$($set:tt)*]) => {
        if $crate::__raw!(@gate $cat).traces() {
            $crate::record_trace($crate::__private::untimed_event($name.into()) $($set)*);
        }
    };
    (@gate $cat:tt) => {{
        static SITE: $crate::__private::Site = $crate::__private::Site::new("", $cat, "", 0);
        $crate::__private::Gate::at(&SITE)
    }};
}

/// A JSON literal. Unlike `serde_json::json!`, it never panics, and it keeps NaN and the infinities.
#[doc(hidden)]
#[macro_export]
macro_rules! __json {
    (@object $map:ident) => {};
    (@object $map:ident $key:tt : $value:tt $(, $($rest:tt)*)?) => {
        $map.insert($crate::__private::ToString::to_string(&$key), $crate::__json!($value));
        $crate::__json!(@object $map $($($rest)*)?);
    };
    (@object $map:ident $key:tt : $value:expr $(, $($rest:tt)*)?) => {
        $crate::__json!(@object $map $key : $value, $($($rest)*)?);
    };

    (@array [$($items:expr,)*]) => { $crate::__private::serde_json::Value::Array([$($items),*].into()) };
    (@array [$($items:expr,)*] $item:tt $(, $($rest:tt)*)?) => {
        $crate::__json!(@array [$($items,)* $crate::__json!($item),] $($($rest)*)?)
    };
    (@array $items:tt $item:expr $(, $($rest:tt)*)?) => { $crate::__json!(@array $items $item, $($($rest)*)?) };

    (null) => { $crate::__private::serde_json::Value::Null };
    ([$($items:tt)*]) => { $crate::__json!(@array [] $($items)*) };
    ({ $($key:tt : $($rest:tt)*)? }) => {{
        let mut map = $crate::__private::serde_json::Map::new();
        $crate::__json!(@object map $($key : $($rest)*)?);
        $crate::__private::serde_json::Value::Object(map)
    }};
    ($leaf:expr) => {
        match &$leaf {
            leaf => {
                use $crate::__private::{NotAFloat as _, SomeFloat as _};
                $crate::__private::leaf_value($crate::__private::serde_json::to_value(leaf), (&$crate::__private::Leaf(leaf)).float())
            }
        }
    };
}

/// A value in a JSON literal. Method resolution tries [`SomeFloat`] before [`NotAFloat`].
pub struct Leaf<'a, T: ?Sized>(pub &'a T);

/// Leaves that are floats.
pub trait SomeFloat {
    /// The float.
    fn float(&self) -> Option<f64>;
}

impl SomeFloat for Leaf<'_, f64> {
    fn float(&self) -> Option<f64> {
        Some(*self.0)
    }
}

impl SomeFloat for Leaf<'_, f32> {
    fn float(&self) -> Option<f64> {
        Some((*self.0).into())
    }
}

/// All other leaves.
pub trait NotAFloat {
    /// `None`.
    fn float(&self) -> Option<f64> {
        None
    }
}

impl<T: ?Sized> NotAFloat for &Leaf<'_, T> {}

/// What a leaf becomes: its serialized form, a name where that would be `null`, or what went wrong.
pub fn leaf_value(serialized: serde_json::Result<Value>, float: Option<f64>) -> Value {
    match float.and_then(spell::non_finite_name) {
        Some(name) => name.into(),
        None => serialized.unwrap_or_else(|error| format!("<{error}>").into()),
    }
}
