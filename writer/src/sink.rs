//! The two ends of a pass: the [`Source`] that events come from, and the [`Sink`]s that take them.

use std::any::Any;
use std::io;
use std::time::Duration;

use crate::{Event, NamedThread, PlainSpan, RecordKind, Text};

/// Whatever takes a stream's events: a file, the flight recorder, the copy that `drain` returns.
///
/// Only [`Sink::event`] is required, and it must not block. A sink that writes gathers events there, and
/// writes them in [`Sink::commit`]. One that might be slow at that goes behind a [`queue`](crate::queue).
pub trait Sink: Any + Send {
    /// Takes an event. A thread's spans come as they end.
    fn event(&mut self, event: &Event<'_>);

    /// Whether it needs a commit before more events. It is asked before each event or pair.
    fn is_full(&self) -> bool {
        false
    }

    /// Whether it leaves the writer, which asks after each pass.
    fn is_done(&self) -> bool {
        false
    }

    /// Comes before each pass.
    fn begin_pass(&mut self, _source: &mut dyn Source, _reason: Reason) {}

    /// Comes after each pass, and within one when the sink is full.
    fn commit(&mut self, _source: &mut dyn Source, _reason: Reason) -> io::Result<()> {
        Ok(())
    }

    /// Counts events that the source left out, because no file can have them.
    fn filter(&mut self, _count: u64) {}

    /// What follows is from this thread's ring. Its name `is_new` if the source has not given it since
    /// [`Notice::NamesLost`].
    fn thread(&mut self, thread: NamedThread<'_>, is_new: bool) {
        if is_new {
            thread.announce(|name| self.event(name));
        }
    }

    /// The thread has ended, so the spans that are open on it never will.
    fn thread_ended(&mut self, _tid: u32) {}

    /// Each begin, end and sample, in the ring's order. If it completes an event, that comes next.
    fn record(&mut self, _tid: u32, _kind: RecordKind, _name: Text<'_>, _depth: u32, _nanos: u64) {}

    /// False if drops are to be left for a later reader to report.
    fn reports_drops(&self) -> bool {
        true
    }

    /// A fast path: takes as many spans of the thread `tid` from `next` as it likes, in place of their
    /// records and events. The rest come the usual way.
    fn plain_spans(&mut self, _tid: u32, _next: impl FnMut() -> Option<PlainSpan>)
    where
        Self: Sized,
    {
    }
}

/// Discards everything.
impl Sink for () {
    fn event(&mut self, _: &Event<'_>) {}
}

/// Why a pass or a commit is made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    /// The sink is new, and has had no events. A file must become a trace now.
    Start,
    /// The sink is full, and the pass goes on afterwards.
    Full,
    /// It is time. Nobody waits, so a costly write may be put off.
    Poll,
    /// A caller needs the events so far.
    Request,
    /// The same, and the commit fails if events were lost since the last flush.
    Flush,
    /// The same, and the sink closes.
    Stop,
}

/// What a sink or the writer tells the source. A source ignores those that it has no use for.
#[derive(Clone, Copy)]
pub enum Notice {
    /// The next [`Source::open_spans`] is for the end of a segment, and must be exact whatever that costs.
    SegmentEnds,
    /// The thread names given so far must be given again.
    NamesLost,
    /// What follows goes to another file.
    NextFile,
    /// A file that shows the open spans is final, so their ends must come, whatever their length.
    OpenSpansShown,
    /// All that was pulled has been written, or counted as lost.
    Checkpoint(FilePosition),
    /// The writer has just spent this long with nothing to wait for: in a pull, or asleep past its time.
    Delay(Duration),
}

/// A supply of events, read in passes.
pub trait Source: Any {
    /// Starts a pass, which covers at least what was recorded before this call.
    fn begin_pass(&mut self, reason: Reason);

    /// Gives events to `sink` until it is full. Returns true once the pass has none left.
    fn pull(&mut self, sink: &mut impl Sink) -> bool
    where
        Self: Sized;

    /// Shows the spans that are open now. The names of their threads come first: all with `all_names`, and
    /// else those that have not been given.
    fn open_spans(&mut self, all_names: bool, visit: &mut dyn FnMut(&Event<'_>));

    /// Shows the live heap as it is now, if that is known: its size, and its owners.
    fn heap(&mut self, _visit: &mut dyn FnMut(&Event<'_>)) {}

    /// Takes news from the sink or the writer.
    fn notify(&mut self, notice: Notice);

    /// Whether it can make no room for new events until a [`Notice::Checkpoint`].
    fn needs_checkpoints(&self) -> bool {
        false
    }

    /// How busy the last pass found it.
    fn fill(&mut self) -> Fill {
        Fill::default()
    }

    /// The time, on the events' clock.
    fn now(&self) -> u64;
}

/// Where a file stands after a write.
#[derive(Clone, Copy, Debug, Default)]
pub struct FilePosition {
    /// Its length without the trailer.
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
