//! Where the writer gets its events.

use crate::{Batch, Event};

/// A supply of events, read in passes.
pub trait Source {
    /// Starts a pass, which covers at least what was recorded before this call.
    fn begin_pass(&mut self);

    /// Puts events into `batch` until it is full. Returns true once the pass has none left.
    fn pull(&mut self, batch: &mut Batch) -> bool;

    /// Shows the spans that are open now, and the names of their threads where not yet given.
    fn open_spans(&mut self, visit: &mut dyn FnMut(&Event<'_>));

    /// The thread names given so far must be given again.
    fn forget_names(&mut self);

    /// What follows goes to another file.
    fn next_file(&mut self);

    /// All that was pulled has been written, or counted as lost.
    fn settle(&mut self, mark: Mark);

    /// Whether it can make no room for new events until [`Source::settle`].
    fn holds_until_settled(&self) -> bool;

    /// How busy the last pass found it.
    fn fill(&mut self) -> Fill;

    /// The time, on the events' clock.
    fn now(&self) -> u64;
}

/// Where a file stands after a write.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark {
    /// Its length without the tail.
    pub len: u64,
    /// Events missing from it that no marker explains yet.
    pub unexplained: u64,
}

/// Shares of a ring's capacity, each for the ring where it is greatest.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fill {
    /// What the last pass took out.
    pub taken: f64,
    /// What has come in since.
    pub waiting: f64,
}
