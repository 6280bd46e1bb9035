//! The collector as the writer's source, with the application's copy and the black box beside it.

use std::sync::Arc;

use ringtrace_writer::{Batch, Event, Fill, Mark, Source};

use crate::black_box::BlackBox;
use crate::collect::live::{self, Live};
use crate::collect::tap::Tap;
use ringtrace_core::clock;
use ringtrace_core::record::local::registry;

pub(super) struct Feed {
    pub collector: Live,
    /// From the first drain or save during the stream.
    pub tap: Option<Tap>,
    black_box: Option<Arc<BlackBox>>,
    /// The stream has had a file before the current one.
    continued: bool,
    /// The last checkpoint failed, so no record can be released.
    stalled: bool,
}

impl Feed {
    /// Takes the collector, until the drop.
    pub fn new(black_box: Option<Arc<BlackBox>>) -> Self {
        let mut collector = live::collector();
        collector.hold(black_box.is_some());
        Self {
            collector,
            tap: None,
            black_box,
            continued: false,
            stalled: false,
        }
    }
}

impl Source for Feed {
    fn begin_pass(&mut self) {
        self.collector.begin_pass();
    }

    fn pull(&mut self, batch: &mut Batch) -> bool {
        match &mut self.tap {
            Some(tap) => self.collector.pull(&mut (batch, tap)),
            None => self.collector.pull(batch),
        }
    }

    fn open_spans(&mut self, visit: &mut dyn FnMut(&Event<'_>)) {
        self.collector.open_spans(visit);
        #[cfg(feature = "tracing")]
        crate::layer::open_spans::show(visit);
    }

    fn forget_names(&mut self) {
        self.collector.forget_names();
    }

    fn next_file(&mut self) {
        let continued = std::mem::replace(&mut self.continued, true);
        self.collector.next_file(continued);
        #[cfg(feature = "tracing")]
        if continued {
            crate::layer::open_spans::pin();
        }
    }

    fn settle(&mut self, mark: Mark) {
        let Some(black_box) = &self.black_box else {
            return;
        };
        // The checkpoint comes after the write and before the release (rule 12).
        let stalled = !black_box.checkpoint(&self.collector, mark);
        if std::mem::replace(&mut self.stalled, stalled) != stalled {
            registry().backpressure.set_stalled(stalled);
        }
        if !stalled {
            self.collector.release();
        }
    }

    fn holds_until_settled(&self) -> bool {
        self.black_box.is_some()
    }

    fn fill(&mut self) -> Fill {
        self.collector.fill()
    }

    fn now(&self) -> u64 {
        clock::clock_nanos()
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        // The side file goes first: releasing records that no checkpoint covers would falsify it.
        if let Some(black_box) = &self.black_box {
            black_box.remove();
        }
        self.collector.hold(false);
        self.collector.release();
    }
}
