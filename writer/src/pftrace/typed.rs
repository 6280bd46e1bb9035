//! Typed events to packets.

use super::encode::{Encoder, Item};
use super::packet::Owner;
use super::raw::Portion;
use super::schema::{event, legacy};
use crate::chrome::Objects;
use crate::{Buffer, Event, Kind, Process, Value};

impl Encoder {
    /// Starts a new file with the process's metadata.
    pub fn header(&mut self, out: &mut Buffer, process: &Process) {
        self.start(out);
        for event in Objects::of_header(process) {
            self.raw(out, &event, Portion::Whole);
        }
    }

    /// Appends an event in packets that stand alone, and that no later one depends on.
    pub fn trailer_event(&mut self, out: &mut Buffer, event: &Event<'_>) {
        self.in_trailer = true;
        self.any_event(out, *event);
        self.in_trailer = false;
    }

    /// Appends an event.
    #[inline(always)]
    pub fn event(&mut self, out: &mut Buffer, event: &Event<'_>) {
        if !self.fast_span(out, event) {
            self.any_event(out, *event);
        }
    }

    #[inline(never)]
    fn any_event(&mut self, out: &mut Buffer, event: Event<'_>) {
        let Event {
            name,
            cat,
            tid,
            ts,
            args,
            ..
        } = event;
        let pid = self.pid;
        let on = |tid| Owner::new(pid, tid);
        let named = |kind, ts| Item {
            name: Some(name),
            cat,
            ..Item::bare(kind, ts)
        };
        let of_async = |phase: u8, id| [(legacy::PHASE, phase.into()), (legacy::LOCAL_ID, id)];
        match event.kind {
            Kind::Span { .. } | Kind::Open { .. } | Kind::State(_) => {
                self.item(
                    out,
                    &on(tid),
                    Item {
                        args,
                        ..named(event::BEGIN, ts)
                    },
                );
                if let Some(dur) = event.duration() {
                    self.item(out, &on(tid), Item::bare(event::END, ts + dur));
                }
            }
            Kind::Instant => self.item(
                out,
                &on(tid),
                Item {
                    args,
                    ..named(event::INSTANT, ts)
                },
            ),
            Kind::Counter(value) | Kind::LiveBytes(value) => {
                self.counter(out, &event, &Value::count(value))
            }
            Kind::Gauge(value) => self.counter(out, &event, &Value::Float(value)),
            Kind::Async { id, .. } | Kind::AsyncOpen { id } => {
                self.item(
                    out,
                    &on(tid),
                    Item {
                        args,
                        legacy: &of_async(b'b', id),
                        ..named(0, ts)
                    },
                );
                if let Kind::Async { dur, end_tid, .. } = event.kind {
                    let legacy = &of_async(b'e', id);
                    self.item(
                        out,
                        &on(end_tid),
                        Item {
                            legacy,
                            ..named(0, ts + dur)
                        },
                    );
                }
            }
            Kind::Arrow { id, to_tid, to_ts } => {
                for (phase, tid, ts) in [(b's', tid, ts), (b'f', to_tid, to_ts)] {
                    let legacy = &[
                        (legacy::PHASE, phase.into()),
                        (legacy::ID, id),
                        (legacy::BIND_TO_ENCLOSING, 1),
                    ];
                    self.item(
                        out,
                        &on(tid),
                        Item {
                            legacy,
                            ..named(0, ts)
                        },
                    );
                }
            }
            Kind::Dropped(_)
            | Kind::LostStates(_)
            | Kind::Gap
            | Kind::ThreadName(_)
            | Kind::Heap => {
                (Objects::of(&event, pid).iter())
                    .for_each(|raw| self.raw(out, raw, Portion::Whole));
            }
            Kind::Raw | Kind::Block { .. } => {
                (event.raw.iter()).for_each(|raw| self.raw(out, raw, Portion::Whole));
            }
        }
    }

    fn counter(&mut self, out: &mut Buffer, event: &Event<'_>, value: &Value) {
        let item = Item {
            cat: event.cat,
            ..Item::bare(0, event.ts)
        };
        self.sample(
            out,
            &Owner::new(self.pid, event.tid),
            [&event.name, "value"],
            value,
            item,
        );
    }
}
