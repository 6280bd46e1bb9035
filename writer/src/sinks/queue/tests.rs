//! Both ends of a queue on one thread, so that the test decides how far behind the reader is.

use std::sync::mpsc::channel;

use super::*;
use crate::Kind;

/// A source that has only these open spans.
struct Open(Vec<Event<'static>>);

impl Source for Open {
    fn begin_pass(&mut self, _: Reason) {}

    fn pull(&mut self, _: &mut impl Sink) -> bool {
        true
    }

    fn open_spans(&mut self, _: bool, visit: &mut dyn FnMut(&Event<'_>)) {
        self.0.iter().for_each(visit);
    }

    fn notify(&mut self, _: Notice) {}

    fn now(&self) -> u64 {
        0
    }
}

fn ends() -> (QueueSink, QueueSource) {
    queue(channel().0, &Arc::default(), false, &Arc::default())
}

/// Makes a pass of `logs` full logs.
fn pass(sink: &mut QueueSink, logs: usize, reason: Reason) -> io::Result<()> {
    let source = &mut Open(Vec::new());
    sink.begin_pass(source, reason);
    for _ in 0..logs {
        while !sink.is_full() {
            sink.event(&Event::new(Kind::Instant, 1, 1));
        }
        sink.commit(source, Reason::Full)?;
    }
    sink.commit(source, reason)
}

#[test]
fn a_flush_passes_the_limit_but_repeated_ones_stay_bounded() {
    const LOGS: usize = MAX_BYTES / LOG_BYTES;
    let (mut sink, mut source) = ends();
    pass(&mut sink, LOGS, Reason::Poll).unwrap();
    pass(&mut sink, 1, Reason::Flush).unwrap();
    pass(&mut sink, 2 * LOGS, Reason::Flush).unwrap();
    assert_eq!(sink.status.lost.get(), 0);
    for _ in 0..3 {
        pass(&mut sink, 1, Reason::Flush).unwrap_err();
    }
    source.begin_pass(Reason::Poll);
    assert_eq!(source.logs.len(), 3 * LOGS + 1);
    pass(&mut sink, 2 * LOGS, Reason::Flush).unwrap();
}

#[test]
fn a_span_is_not_shown_open_once_its_end_has_been_given() {
    let (mut sink, mut source) = ends();
    let open = &mut Open(vec![
        Event::new(Kind::Open { depth: 0 }, 1, 10),
        Event::new(Kind::Open { depth: 1 }, 1, 20),
        Event::new(Kind::AsyncOpen { id: 7 }, 1, 30),
    ]);
    sink.commit(open, Reason::Poll).unwrap();
    let (id, dur, end_tid) = (7, 50, 2);
    sink.event(&Event::new(Kind::Span { dur, depth: 1 }, 1, 20));
    sink.event(&Event::new(Kind::Async { id, dur, end_tid }, 1, 30));
    sink.commit(open, Reason::Full).unwrap();

    let shown = |source: &mut QueueSource| {
        let mut times = Vec::new();
        source.open_spans(true, &mut |event| times.push(event.ts));
        times
    };
    source.begin_pass(Reason::Poll);
    assert_eq!(shown(&mut source), [10, 20, 30]);
    source.pull(&mut ());
    assert_eq!(shown(&mut source), [10]);
    source.begin_pass(Reason::Poll);
    assert_eq!(shown(&mut source), [10]);
}

#[test]
fn with_grace_a_full_queue_waits_for_a_reader_that_is_only_late() {
    let (mut sink, mut source) = ends();
    pass(&mut sink, MAX_BYTES / LOG_BYTES, Reason::Poll).unwrap();
    sink.give_grace();
    let late = std::thread::spawn(move || {
        std::thread::sleep(2 * STOP_CHECK);
        source.begin_pass(Reason::Poll);
        source
    });
    pass(&mut sink, 2, Reason::Poll).unwrap();
    assert_eq!((sink.status.lost.get(), late.join().is_ok()), (0, true));
}
