//! `#[instrument]`: what it names, and that the code means what it meant, without a new warning.

#![cfg(feature = "macros")]
#![deny(warnings)]
#![forbid(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use ringtrace::{instrument, profile};

/// The rows whose names start so, with their calls.
fn counted(prefix: &str) -> Vec<String> {
    let profile = profile::snapshot();
    let rows = profile
        .rows()
        .iter()
        .filter(|row| row.name.starts_with(prefix));
    let mut rows: Vec<_> = rows
        .map(|row| format!("{} {}", row.name, row.calls))
        .collect();
    rows.sort();
    rows
}

fn poll_once<F: Future>(future: std::pin::Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

fn block_on<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = poll_once(future.as_mut()) {
            return output;
        }
    }
}

async fn yield_once() {
    let mut first = true;
    let poll = |_: &mut Context| match std::mem::take(&mut first) {
        true => Poll::Pending,
        false => Poll::Ready(()),
    };
    std::future::poll_fn(poll).await;
}

#[test]
fn an_impl_and_a_trait_name_their_methods() {
    struct Stack<T>(Vec<T>);

    #[instrument]
    impl<T: Copy> Stack<T> {
        const fn new() -> Self {
            Self(Vec::new())
        }
        fn push(&mut self, item: T) {
            self.0.push(item);
        }
        #[instrument(skip)]
        fn len(&self) -> usize {
            self.0.len()
        }
        #[ringtrace::instrument(name = "Stack top")]
        fn top(&self) -> T {
            self.0[self.len() - 1]
        }
        #[instrument]
        fn r#type(&self) {}
    }

    #[instrument]
    trait Stacked {
        fn required(&self);
        fn provided(&self) {
            self.required();
        }
    }

    #[instrument]
    impl<T> Stacked for &Stack<T> {
        fn required(&self) {}
    }

    profile::start();
    let mut stack = Stack::new();
    stack.push(1);
    stack.push(2);
    stack.r#type();
    (&stack).provided();
    assert_eq!(stack.top(), 2);
    let expected = [
        "Stack top 1",
        "Stack::push 2",
        "Stack::type 1",
        "Stacked::provided 1",
    ];
    assert_eq!(counted("Stack"), expected);
    assert_eq!(counted("<&Stack"), ["<&Stack as Stacked>::required 1"]);
}

#[instrument(name = "writer", cat = "retail")]
mod writer {
    #![allow(clippy::unused_unit)]
    use ringtrace::instrument;

    pub struct Till;

    impl Till {
        pub fn open() {}
    }

    pub fn visit() -> () {
        Till::open();
        cellar::fetch();
        attic::fetch();
    }

    #[instrument(cat = "storage")]
    mod cellar {
        pub fn fetch() {}
    }

    #[instrument(skip)]
    mod attic {
        pub fn fetch() {}
    }
}

#[test]
fn a_module_passes_its_options_on_and_nothing_is_timed_twice() {
    profile::start();
    ringtrace::set_enabled(true);
    writer::visit();
    assert_eq!(
        counted("writer"),
        ["writer::Till::open 1", "writer::fetch 1", "writer::visit 1"]
    );

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.json");
    ringtrace::save_trace(&path).unwrap();
    let events: Vec<serde_json::Value> =
        serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let cat = |name| &events.iter().find(|event| event["name"] == name).unwrap()["cat"];
    assert_eq!(
        [cat("writer::Till::open"), cat("writer::fetch")],
        ["retail", "storage"]
    );
}

#[test]
fn a_function_keeps_its_meaning() {
    #[instrument]
    fn kept_generic<T: Display>(_guard: T, (a, b): (u8, u8)) -> impl Display {
        #![allow(clippy::needless_return)]
        return format!("{_guard}{a}{b}");
    }
    #[instrument]
    fn kept_early(text: &str) -> Result<u8, std::num::ParseIntError> {
        Ok(text.parse::<u8>()? + 1)
    }
    #[instrument]
    fn kept_panic() -> ! {
        std::panic::resume_unwind(Box::new(()))
    }
    #[instrument]
    #[track_caller]
    fn kept_caller() -> u32 {
        std::panic::Location::caller().line()
    }
    macro_rules! define {
        ($name:ident, $body:block, $first:block, $sum:expr) => {
            #[instrument(skip)]
            fn whole() -> u8 $body
            #[instrument]
            fn $name() -> u8 {
                $first
                let doubled = $sum * 2;
                let plain = $sum;
                assert_eq!($sum * 2, plain + 3);
                doubled + whole()
            }
        };
    }
    define!(
        kept_macro,
        { 4 },
        {
            whole();
        },
        1 + 2
    );

    profile::start();
    assert_eq!(kept_generic("x", (1, 2)).to_string(), "x12");
    assert_eq!(kept_generic(0, (1, 2)).to_string(), "012");
    assert!(kept_early("no").is_err());
    assert!(std::panic::catch_unwind(|| kept_panic()).is_err());
    assert_eq!(kept_caller(), line!());
    assert_eq!(kept_macro(), 10);
    let expected = [
        "kept_caller 1",
        "kept_early 1",
        "kept_generic 2",
        "kept_macro 1",
        "kept_panic 1",
    ];
    assert_eq!(counted("kept_"), expected);
}

#[test]
fn an_async_function_is_one_call_and_only_its_polls_are_timed() {
    #[instrument]
    async fn waits() {
        yield_once().await;
        yield_once().await;
    }
    profile::start();
    drop(waits());
    let mut future = pin!(waits());
    while poll_once(future.as_mut()).is_pending() {
        std::thread::sleep(std::time::Duration::from_millis(500));
    }
    let profile = profile::snapshot();
    let row = profile
        .rows()
        .iter()
        .find(|row| row.name == "waits")
        .unwrap();
    assert!(
        row.calls == 1 && row.total_time.as_millis() < 500,
        "{row:?}"
    );
}

#[test]
fn async_functions_infer_and_borrow_as_they_did() {
    struct Holder(String, Cell<u8>);

    #[instrument]
    impl Holder {
        async fn borrowed(&self) -> &str {
            &self.0
        }
        async fn owned(mut self, mut step: u8, #[cfg(any())] absent: u8) -> u8 {
            step += 1;
            self.0.clear();
            yield_once().await;
            self.1.get() + step
        }
        async fn question(text: &str) -> Result<impl Display + use<>, Box<dyn std::error::Error>> {
            Ok(text.parse::<u8>()?)
        }
        async fn coerced(first: bool) -> Box<dyn Display> {
            if first { Box::new(1) } else { Box::new("two") }
        }
        async fn temporary(cell: RefCell<String>) -> usize {
            cell.borrow().len()
        }
        async fn diverges() -> u8 {
            return 3;
        }
        async fn never() -> ! {
            loop {
                yield_once().await;
            }
        }
    }
    fn send<T: Send>(future: T) -> T {
        future
    }

    profile::start();
    let holder = Holder("text".into(), Cell::new(1));
    assert_eq!(block_on(holder.borrowed()), "text");
    assert_eq!(block_on(send(holder.owned(1))), 3);
    assert!(block_on(Holder::question("x")).is_err());
    assert_eq!(block_on(Holder::coerced(false)).to_string(), "two");
    assert_eq!(block_on(Holder::temporary(RefCell::new("abc".into()))), 3);
    assert_eq!(block_on(Holder::diverges()), 3);
    assert!(poll_once(pin!(Holder::never())).is_pending());
    assert_eq!(counted("Holder").len(), 7);
}

/// Defines async functions that each await the next, the last one first.
macro_rules! chain {
    ($last:ident) => {
        #[instrument]
        async fn $last() -> u32 { 1 }
    };
    ($first:ident $second:ident $($rest:ident)*) => {
        chain!($second $($rest)*);
        #[instrument]
        async fn $first() -> u32 { $second().await + 1 }
    };
}
chain!(a0 a1 a2 a3 a4 a5 a6 a7 a8 a9 b0 b1 b2 b3 b4 b5 b6 b7 b8 b9 c0 c1 c2 c3 c4 c5 c6 c7 c8 c9);

#[test]
fn thirty_async_functions_nest_in_a_future_that_must_be_send() {
    let task: Box<dyn Future<Output = u32> + Send> = Box::new(a0());
    assert_eq!(block_on(Box::into_pin(task)), 30);
}

#[test]
fn an_async_function_still_implements_a_trait_recurses_and_suits_other_macros() {
    trait Source {
        async fn first<'a>(&self, text: &'a str, _: &u8) -> &'a str;
        fn depth(&self, levels: u8) -> impl Future<Output = u8> + Send;
    }
    #[instrument]
    impl Source for () {
        async fn first<'a>(&self, text: &'a str, _: &u8) -> &'a str {
            &text[..1]
        }
        async fn depth(&self, levels: u8) -> u8 {
            descend(levels).await
        }
    }
    #[instrument]
    async fn descend(levels: u8) -> u8 {
        match levels {
            0 => 0,
            _ => Box::pin(descend(levels - 1)).await + 1,
        }
    }
    #[instrument]
    #[tokio::main(flavor = "current_thread")]
    async fn blocking() -> u8 {
        ().depth(3).await
    }
    assert_eq!(block_on(().first("ab", &0)), "a");
    assert_eq!(blocking(), 3);

    #[instrument]
    async fn count(words: impl Iterator<Item = &str>) -> usize {
        words.count()
    }
    assert_eq!(block_on(count("a b".split(' '))), 2);
}

#[test]
fn async_arguments_are_dropped_in_the_same_order() {
    struct Loud<'a>(&'static str, &'a RefCell<Vec<&'static str>>);
    impl Drop for Loud<'_> {
        fn drop(&mut self) {
            self.1.borrow_mut().push(self.0);
        }
    }
    macro_rules! define {
        ($(#[$attribute:meta])? $name:ident) => {
            impl Loud<'_> {
                $(#[$attribute])?
                async fn $name(self, _unused: Self, _: Self, (_, b): (Self, Self), moved: Self, last: Self) {
                    let _local = Loud("local", last.1);
                    if b.0.is_empty() {
                        drop(moved);
                    }
                    yield_once().await;
                }
            }
        };
    }
    define!(plain);
    define!(
        #[instrument]
        timed
    );

    macro_rules! order {
        ($name:ident, $polls:expr) => {{
            let log = RefCell::new(Vec::new());
            let [this, unused, wild, a, b, moved, last] =
                ["self", "unused", "_", "a", "b", "moved", "last"].map(|name| Loud(name, &log));
            let mut future = Box::pin(this.$name(unused, wild, (a, b), moved, last));
            (0..$polls).for_each(|_| _ = poll_once(future.as_mut()));
            log.borrow_mut().push("the future");
            drop(future);
            log.take()
        }};
    }
    for polls in 0..3 {
        assert_eq!(
            order!(timed, polls),
            order!(plain, polls),
            "after {polls} polls"
        );
    }
}
