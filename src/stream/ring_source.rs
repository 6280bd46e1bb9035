//! The rings as a writer's source, with the black box, thread states, the heap and the `tracing` layer's open spans
//! beside them.

use std::sync::Arc;
use std::time::Duration;

use ringtrace_core::clock;
use ringtrace_core::record::local::registry;
use ringtrace_writer::{Event, FilePosition, Fill, Notice, Reason, Sink, Source};

use crate::black_box::BlackBox;
use crate::collect::live::{self, Live};
use crate::heap::events::HeapEvents;
use crate::states::ThreadStates;

pub(crate) struct RingSource {
    pub collector: Live,
    black_box: Option<Arc<BlackBox>>,
    pub states: Option<ThreadStates>,
    pub heap: Option<HeapEvents>,
    #[cfg(feature = "tracing")]
    pub sweeper: crate::layer::held::Sweeper,
    /// The longest delay that the writer has noted since the last pass began.
    pub delay: Duration,
    /// Only clients read the stream, so it leaves the rings alone once the program records for itself.
    pub is_for_clients: bool,
    /// The stream has had a file before the current one.
    continued: bool,
    /// The last checkpoint failed, so no record can be released.
    stalled: bool,
}

impl RingSource {
    /// Takes the collector, until the drop.
    pub fn new(black_box: Option<Arc<BlackBox>>) -> Self {
        let mut collector = live::collector();
        collector.hold(black_box.is_some());
        Self {
            collector,
            black_box,
            states: None,
            heap: None,
            delay: Duration::ZERO,
            #[cfg(feature = "tracing")]
            sweeper: Default::default(),
            is_for_clients: false,
            continued: false,
            stalled: false,
        }
    }

    pub fn is_ousted(&self) -> bool {
        self.is_for_clients && ringtrace_core::gate::has_unread()
    }

    fn pin_open_spans(&mut self) {
        self.collector.pin_open_spans();
        #[cfg(feature = "tracing")]
        crate::layer::open_spans::pin();
    }

    fn checkpoint(&mut self, mark: FilePosition) {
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
}

impl Source for RingSource {
    fn begin_pass(&mut self, reason: Reason) {
        self.black_box.iter().for_each(|it| it.look_after());
        #[cfg(feature = "tracing")]
        self.sweeper.sweep(reason != Reason::Poll);
        if let Some(heap) = &mut self.heap {
            heap.begin_pass(reason == Reason::Stop);
        }
        self.collector.begin_pass();
        self.delay = Duration::ZERO;
        if let Some(states) = &mut self.states {
            states.look(self.collector.readers(), reason == Reason::Stop);
        }
    }

    fn pull(&mut self, sink: &mut impl Sink) -> bool {
        if self.is_ousted() {
            return true;
        }
        #[cfg(feature = "tracing")]
        if !self.sweeper.pull(&mut self.collector.decoder.pairs, sink) {
            return false;
        }
        self.states.as_mut().is_none_or(|states| states.pull(sink))
            && self.collector.pull(sink)
            && self.heap.as_mut().is_none_or(|heap| heap.pull(sink))
    }

    fn heap(&mut self, visit: &mut dyn FnMut(&Event<'_>)) {
        self.heap.iter().for_each(|heap| _ = heap.show(visit));
    }

    fn open_spans(&mut self, all_names: bool, visit: &mut dyn FnMut(&Event<'_>)) {
        self.collector.open_spans(all_names, visit);
        if let Some(states) = &self.states {
            states.open_states(all_names, visit);
        }
        #[cfg(feature = "tracing")]
        crate::layer::open_spans::show(visit);
    }

    fn notify(&mut self, notice: Notice) {
        match notice {
            // The open spans are always exact here.
            Notice::SegmentEnds => {}
            Notice::NamesLost => {
                self.collector.forget_names();
                self.states.iter_mut().for_each(ThreadStates::forget_names);
            }
            Notice::NextFile => {
                self.collector.next_file();
                self.states.iter_mut().for_each(ThreadStates::forget_names);
                if std::mem::replace(&mut self.continued, true) {
                    self.pin_open_spans();
                }
            }
            Notice::OpenSpansShown => self.pin_open_spans(),
            Notice::Checkpoint(position) => self.checkpoint(position),
            Notice::Delay(delay) => {
                self.delay = self.delay.max(delay);
                self.states.iter_mut().for_each(|it| it.note_delay(delay));
            }
        }
    }

    fn needs_checkpoints(&self) -> bool {
        self.black_box.is_some()
    }

    fn fill(&mut self) -> Fill {
        let mut fill = self.collector.fill();
        if let Some(states) = &self.states {
            fill.taken = fill.taken.max(states.taken());
        }
        fill
    }

    fn now(&self) -> u64 {
        clock::clock_nanos()
    }
}

impl Drop for RingSource {
    fn drop(&mut self) {
        // The side file goes first: releasing records that no checkpoint covers would falsify it.
        if let Some(black_box) = &self.black_box {
            black_box.remove();
        }
        self.collector.hold(false);
        self.collector.release();
        // There may be no further pass to do it.
        registry().pool.trim(0);
    }
}
