//! `--allocations` in an `async fn`, whose allocations are those within its polls.

use std::pin::Pin;
use std::task::{Context, Poll};

use crate::counters::Function;

pub struct Scoped<const WORDS: usize, F>(Function<WORDS>, F);

impl<const WORDS: usize> Function<WORDS> {
    #[inline(always)]
    pub fn around<F: Future>(self, body: F) -> Scoped<WORDS, F> {
        Scoped(self, body)
    }
}

impl<const WORDS: usize, F: Future> Future for Scoped<WORDS, F> {
    type Output = F::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let _scope = self.0.enter();
        // SAFETY: nothing moves the body out, and this type is `Unpin` only if the body is.
        unsafe { self.map_unchecked_mut(|this| &mut this.1) }.poll(context)
    }
}
