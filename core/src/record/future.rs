//! Traced futures: the whole task as an async span, and each poll as a slice on its thread.

use std::future::Future;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::cross_thread::AsyncSpan;
use super::entry::{Arg, Entry, Text, Value};
use super::slot::{head, part};
use super::span::Span;
use super::task::{self, CURRENT};
use super::wakes::{self, Wakes};
use crate::clock;
use crate::gate::{self, Gate};
use crate::site::Site;
use crate::tree::Callee;

/// Adds [`traced`](FutureExt::traced) to every future.
pub trait FutureExt: Future + Sized {
    /// Shows the future as an async span, from its first poll until it completes or is dropped,
    /// and each poll as a slice on the thread that made it. The profile counts one call, and
    /// only the time spent in polls.
    ///
    /// Its parent is the traced future that first polls it, or else the one that made it, as before a spawn.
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
        self.traced_in("", name)
    }

    /// [`traced`](Self::traced) with a category, which a stream's filter can turn away.
    ///
    /// ```
    /// # use ringtrace_core as ringtrace;
    /// use ringtrace::FutureExt;
    ///
    /// let query = async { 7 }.traced_in("db", "query");
    /// ```
    #[track_caller]
    fn traced_in(self, cat: &'static str, name: &'static str) -> Traced<Self> {
        Traced::new(self, Callee::Static(name, Location::caller()), cat)
    }
}

impl<F: Future> FutureExt for F {}

/// Traces the body of an `async fn`.
#[inline]
pub fn traced_at<F: Future>(site: &'static Site, future: F) -> Traced<F> {
    Traced::new(future, Callee::Site(site), site.cat)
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
    cat: &'static str,
    /// The number of its parent, or 0.
    parent: u64,
    /// From the first poll that was traced.
    life: Option<Life>,
    /// The profile has counted the call.
    counted: bool,
}

#[derive(Debug)]
struct Life {
    span: AsyncSpan,
    number: u64,
    /// In ticks: when it began, and the length of its polls so far.
    began: u64,
    busy: u64,
    /// While wakes are watched.
    wakes: Option<Wakes>,
}

impl Life {
    #[inline]
    fn wakes(&mut self) -> Option<&Wakes> {
        match wakes::are_watched() {
            true => _ = self.wakes.get_or_insert_default(),
            false => self.wakes = None,
        }
        self.wakes.as_ref()
    }

    /// Only the first call counts.
    fn end(&mut self, is_cancelled: bool) {
        let whole = clock::ticks().saturating_sub(self.began);
        let parts = [
            task::awaiting(whole, self.busy),
            Arg(task::CANCELLED, Value::Words(part::UINT, [1, 0])),
        ];
        (self.span).end_with(&parts[..1 + usize::from(is_cancelled)], None);
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        self.end(true);
    }
}

impl<F> Traced<F> {
    fn new(future: F, callee: Callee<'static>, cat: &'static str) -> Self {
        let task = Task {
            callee,
            cat,
            parent: if gate::is_enabled() { CURRENT.get() } else { 0 },
            life: None,
            counted: false,
        };
        Self { future, task }
    }
}

/// One poll, which ends when this is dropped.
struct PollGuard<'a> {
    slice: Span,
    /// If it is traced: the task's life, the ticks at the poll's begin, and the task that was current.
    traced: Option<(&'a mut Life, u64, u64)>,
}

impl Drop for PollGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some((life, began, outer)) = &mut self.traced {
            life.busy += self.slice.end().saturating_sub(*began);
            CURRENT.set(*outer);
        }
    }
}

impl Task {
    #[inline]
    fn begin_poll(&mut self) -> PollGuard<'_> {
        let gate = match self.callee {
            Callee::Site(site) => Gate::at(site),
            _ => Gate::of_category(self.cat),
        };
        if gate.is_closed() {
            let (slice, traced) = (Span::none(), None);
            PollGuard { slice, traced }
        } else {
            self.open_slice(gate)
        }
    }

    fn open_slice(&mut self, gate: Gate) -> PollGuard<'_> {
        let name = Text::Static(match self.callee {
            Callee::Site(site) => site.trace_name(),
            Callee::Static(name, _) | Callee::Named(name, _) => name,
        });
        let cat = Text::Static(self.cat);
        let mut life = gate.traces().then(|| {
            self.life.get_or_insert_with(|| {
                if let poller @ 1.. = CURRENT.get() {
                    self.parent = poller;
                }
                let number = task::new_number();
                let begin = |parts: &[Arg<'_>]| AsyncSpan::begin_life(name, cat, parts);
                Life {
                    span: task::with_parts(number, 0, self.parent, begin),
                    number,
                    began: clock::ticks(),
                    busy: 0,
                    wakes: None,
                }
            })
        });
        let (number, began) = life.as_ref().map_or((0, 0), |it| (it.number, it.began));
        let begin = |parts: &[Arg<'_>]| {
            let entry = Entry::new(head::BEGIN, name, cat).with_parts(parts);
            Span::begin_admitted(gate, &entry, self.callee, u64::from(!self.counted))
        };
        let wakes = life.as_mut().and_then(|life| life.wakes());
        let (slice, admitted) = task::with_parts(number, began, self.parent, |parts| {
            match wakes.map(Wakes::begin_poll).filter(|it| !it.is_empty()) {
                Some(more) => begin(&[parts, &more].concat()),
                None => begin(parts),
            }
        });
        self.counted |= slice.is_profiled();
        let now = || admitted.map_or_else(clock::ticks, |admitted| admitted.ticks);
        let traced = life.map(|life| (life, now(), CURRENT.replace(number)));
        PollGuard { slice, traced }
    }
}

impl<F: Future> Future for Traced<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let mut guard = this.task.begin_poll();
        let polled = match guard.traced.as_mut().and_then(|it| it.0.wakes.as_mut()) {
            Some(wakes) => wakes.relay(context.waker(), |it| {
                this.future.poll(&mut Context::from_waker(it))
            }),
            None => this.future.poll(context),
        };
        drop(guard);
        if let (Poll::Ready(_), Some(life)) = (&polled, &mut this.task.life) {
            life.end(false);
        }
        polled
    }
}
