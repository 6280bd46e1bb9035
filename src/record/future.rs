//! Traced futures: the task's life on an async track, and each poll as a slice on its thread.

use std::future::Future;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::entry::Text;
use super::handoff::AsyncSpan;
use super::span::Span;
use crate::gate::{self, PROFILE, TRACE};
use crate::profile::tree;
use crate::site::Site;

/// Adds [`traced`](FutureExt::traced) to every future.
pub trait FutureExt: Future + Sized {
    /// Shows the future's life, from its first poll until it completes or is dropped, on an async
    /// track, and each poll as a slice on the thread that made it. The profile counts one call, and
    /// only the time spent in polls.
    ///
    /// ```
    /// use ringtrace::FutureExt;
    ///
    /// # async fn fetch() -> u32 { 7 }
    /// async fn handle() -> u32 {
    ///     fetch().traced("fetch").await
    /// }
    /// ```
    #[track_caller]
    fn traced(self, name: &'static str) -> Traced<Self> {
        Traced::new(self, Origin::Call(name, Location::caller()))
    }
}

impl<F: Future> FutureExt for F {}

/// Traces the body of an `async fn`.
#[inline]
pub fn traced_at<F: Future>(site: &'static Site, future: F) -> Traced<F> {
    Traced::new(future, Origin::Site(site))
}

pin_project_lite::pin_project! {
    /// The future of [`FutureExt::traced`]. It is `Send` if the one inside is.
    #[must_use = "futures do nothing unless they are polled"]
    #[derive(Debug)]
    pub struct Traced<F> {
        // First, so that on a cancel it is dropped within the task's life.
        #[pin]
        future: F,
        task: Task,
    }
}

#[derive(Clone, Copy, Debug)]
enum Origin {
    Call(&'static str, &'static Location<'static>),
    Site(&'static Site),
}

#[derive(Debug)]
struct Task {
    origin: Origin,
    /// From the first poll that was traced.
    life: Option<AsyncSpan>,
    /// The profile has counted the call.
    counted: bool,
}

impl<F> Traced<F> {
    fn new(future: F, origin: Origin) -> Self {
        Self {
            future,
            task: Task {
                origin,
                life: None,
                counted: false,
            },
        }
    }
}

impl Task {
    #[inline]
    fn begin_poll(&mut self) -> Span {
        let gate = match self.origin {
            Origin::Call(..) => gate::load(),
            Origin::Site(site) => site.gate(),
        };
        if gate & (TRACE | PROFILE) == 0 {
            Span::none()
        } else {
            self.open_slice(gate)
        }
    }

    fn open_slice(&mut self, gate: u32) -> Span {
        let (name, cat) = match self.origin {
            Origin::Call(name, _) => (Text::Static(name), ""),
            Origin::Site(site) => (Text::Static(site.name), site.cat),
        };
        if gate & TRACE != 0 {
            self.life
                .get_or_insert_with(|| AsyncSpan::begin(name, Text::Static(cat), None));
        }
        Span::open(gate, name, cat, &[], |ticks| {
            let entered = match (self.origin, self.counted) {
                (Origin::Call(name, at), false) => tree::enter_static(name, at, ticks),
                (Origin::Call(name, at), true) => tree::resume_static(name, at, ticks),
                (Origin::Site(site), false) => tree::enter(site, ticks),
                (Origin::Site(site), true) => tree::resume(site, ticks),
            };
            self.counted |= entered;
            entered
        })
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
            this.task.life = Some(AsyncSpan::none());
        }
        polled
    }
}
