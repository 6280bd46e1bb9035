//! `span!` and `instant!`.

/// Begins a span with a category and arguments, and yields its [`Span`](crate::Span).
///
/// The name is any `&str`; one that is not a literal is copied into the ring. `cat` is a constant.
/// Every other key is an argument: an [`ArgValue`](crate::ArgValue), or `%value` for `Display`, or
/// `?value` for `Debug`. A key may be a string literal, and `key` alone is `key = key`. While recording is off (see
/// [`set_enabled`](crate::set_enabled)), nothing is evaluated.
///
/// ```
/// # use ringtrace_core as ringtrace;
/// let (path, bytes) = (std::path::Path::new("level.bin"), 4096);
/// let _load = ringtrace::span!("load", cat = "io", path = path, bytes);
///
/// let step = format!("pass {}", 3);
/// let _step = ringtrace::span!(&step, "blend.mode" = ?Some(1), address = %std::net::Ipv4Addr::LOCALHOST);
/// ```
#[macro_export]
macro_rules! span {
    ($($input:tt)+) => { $crate::__record!(@name span $($input)+) };
}

/// Marks a moment, with a category and arguments as in [`span!`].
///
/// ```
/// # use ringtrace_core as ringtrace;
/// ringtrace::instant!("retry", cat = "net", attempt = 2, fatal = false);
/// ```
#[macro_export]
macro_rules! instant {
    ($($input:tt)+) => { $crate::__record!(@name instant $($input)+) };
}

/// Sorts the input into (kind, the site's name, the name as `Text`), the category and the arguments.
#[doc(hidden)]
#[macro_export]
macro_rules! __record {
    (@name $kind:ident $name:literal $(, $($rest:tt)*)?) => {
        $crate::__record!(@next ($kind, $name, $crate::__private::Text::Static($name)) [] [] $($($rest)*)?)
    };
    (@name $kind:ident $name:expr $(, $($rest:tt)*)?) => {
        $crate::__record!(@next ($kind, "", $crate::__private::Text::Runtime(&$name)) [] [] $($($rest)*)?)
    };

    (@next $head:tt [] $args:tt cat = $cat:expr $(, $($rest:tt)*)?) => {
        $crate::__record!(@next $head [$cat] $args $($($rest)*)?)
    };
    (@next $head:tt $cat:tt [$($args:tt)*] $key:tt = % $value:expr $(, $($rest:tt)*)?) => {
        $crate::__record!(@next $head $cat [$($args)* ($crate::__private::Arg::display($crate::__record!(@key $key), &&$value))] $($($rest)*)?)
    };
    (@next $head:tt $cat:tt [$($args:tt)*] $key:tt = ? $value:expr $(, $($rest:tt)*)?) => {
        $crate::__record!(@next $head $cat [$($args)* ($crate::__private::Arg::debug($crate::__record!(@key $key), &&$value))] $($($rest)*)?)
    };
    (@next $head:tt $cat:tt [$($args:tt)*] $key:tt = $value:expr $(, $($rest:tt)*)?) => {
        $crate::__record!(@next $head $cat [$($args)* ($crate::__private::arg($crate::__record!(@key $key), &$value))] $($($rest)*)?)
    };
    (@next $head:tt $cat:tt $args:tt $key:ident $(, $($rest:tt)*)?) => {
        $crate::__record!(@next $head $cat $args $key = $key, $($($rest)*)?)
    };
    (@next $head:tt [] $args:tt) => { $crate::__record!(@next $head [""] $args) };
    (@next ($kind:ident, $site_name:expr, $name:expr) [$cat:expr] [$(($arg:expr))*]) => {{
        static __RINGTRACE_SITE: $crate::__private::Site =
            $crate::__private::Site::new($site_name, $cat, ::core::file!(), ::core::line!());
        $crate::__record!(@$kind __RINGTRACE_SITE, $name, $cat, [$($arg),*])
    }};

    (@next $head:tt $cat:tt $args:tt $($unknown:tt)+) => {
        ::core::compile_error!("after the name, write `key = value`, `\"any.key\" = value`, `key = %value` or `key = ?value`")
    };

    (@key $key:ident) => { const { $crate::__private::key(::core::stringify!($key)) } };
    (@key $key:literal) => { $key };

    (@span $site:ident, $name:expr, $cat:expr, $args:expr) => {{
        let gate = $crate::__private::Gate::at(&$site);
        let span = if gate.is_closed() {
            gate.no_span()
        } else if gate.traces() {
            gate.span(&$site, $name, $cat, $args)
        } else {
            gate.span_out_of_line(&$site, $name, &[])
        };
        ::core::convert::identity(span)
    }};
    (@instant $site:ident, $name:expr, $cat:expr, $args:expr) => {{
        let gate = $crate::__private::Gate::at(&$site);
        if gate.traces() {
            gate.instant($name, $cat, $args);
        }
    }};
}
