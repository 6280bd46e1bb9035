//! Traced futures: the whole task as an async span, and each poll as a slice on its thread.

use std::future::Future;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::cross_thread::AsyncSpan;
use super::entry::{Entry, Text};
use super::slot::head;
use super::span::Span;
use crate::gate::{self, Gate};
use crate::site::Site;
use crate::tree::Callee;

/// Adds [`traced`](FutureExt::traced) to every future.
pub trait FutureExt: Future + Sized {
    /// Shows the future as an async span, from its first poll until it completes or is dropped,
    /// and each poll as a slice on the thread that made it. The profile counts one call, and
    /// only the time spent in polls.
    ///
    /// ```
    /// # use ringtrace_core as ringtrace;
    /// use ringtrace::FutureExt;
    ///
    /// # async fn fetch() -> u32 { 7 }
    /// async fn handle() -> u32 {
    ///     fetch().traced("fetch").await
    /// }
    /// ```
    #[track_caller]
    fn traced(self, name: &'static str) -> Traced<Self> {
        Traced::new(self, Callee::Static(name, Location::caller()))
    }
}

impl<F: Future> FutureExt for F {}

/// Traces the body of an `async fn`.
#[inline]
pub fn traced_at<F: Future>(site: &'static Site, future: F) -> Traced<F> {
    Traced::new(future, Callee::Site(site))
}

pin_project_lite::pin_project! {
    /// The future of [`FutureExt::traced`]. It is `Send` if the one inside is.
    #[must_use = "futures do nothing unless they are polled"]
    #[derive(Debug)]
    pub struct Traced<F> {
        // First, so that on a cancel it is dropped before the async span ends.
        #[pin]
        future: F,
        task: Task,
    }
}

#[derive(Debug)]
struct Task {
    callee: Callee<'static>,
    /// From the first poll that was traced.
    async_span: Option<AsyncSpan>,
    /// The profile has counted the call.
    counted: bool,
}

impl<F> Traced<F> {
    fn new(future: F, callee: Callee<'static>) -> Self {
        Self {
            future,
            task: Task {
                callee,
                async_span: None,
                counted: false,
            },
        }
    }
}

impl Task {
    #[inline]
    fn begin_poll(&mut self) -> Span {
        let gate = match self.callee {
            Callee::Site(site) => Gate::at(site),
            _ => gate::load(),
        };
        if gate.is_closed() {
            Span::none()
        } else {
            self.open_slice(gate)
        }
    }

    fn open_slice(&mut self, gate: Gate) -> Span {
        let (name, cat) = match self.callee {
            Callee::Site(site) => (Text::Static(site.trace_name()), Text::Static(site.cat)),
            Callee::Static(name, _) | Callee::Named(name, _) => {
                (Text::Static(name), Text::Static(""))
            }
        };
        if gate.traces() {
            self.async_span
                .get_or_insert_with(|| AsyncSpan::begin(name, cat, None));
        }
        let entry = Entry::new(head::BEGIN, name, cat);
        let slice = Span::begin(gate, &entry, self.callee, u64::from(!self.counted));
        self.counted |= slice.is_profiled();
        slice
    }
}

impl<F: Future> Future for Traced<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let slice = this.task.begin_poll();
        let polled = this.future.poll(context);
        drop(slice);
        if polled.is_ready() {
            this.task.async_span = Some(AsyncSpan::none());
        }
        polled
    }
}
