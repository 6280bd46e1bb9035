//! Seeded random scripts and texts.

use std::time::Duration;

use fastrand::Rng;
use ringtrace::*;
use serde_json::json;

use crate::common::{Trace, isolated};
use crate::{on_request, stopped};

/// One thread doing anything at all, with the books beside it.
struct Script {
    rng: Rng,
    open: Vec<Span>,
    tasks: Vec<AsyncSpan>,
    flows: Vec<Flow>,
    /// Each stream and its file.
    streams: Vec<(Stream, String)>,
    attempted: u64,
    /// Events and drops that drains and saves took while there was no stream.
    taken: u64,
}

impl Script {
    fn attempt(&mut self, events: u64) {
        self.attempted += if is_enabled() { events } else { 0 };
    }

    fn step(&mut self, depth: u32) {
        let text = "x".repeat(self.rng.usize(..90));
        match self.rng.u8(..22) {
            0..=2 if depth == 0 => {
                self.attempt(1);
                self.open.push(if self.rng.bool() {
                    span("plain")
                } else {
                    span!(&text, text = text)
                });
            }
            3..=5 if depth == 0 && !self.open.is_empty() => {
                drop(self.open.swap_remove(self.rng.usize(..self.open.len())))
            }
            6 => self
                .open
                .iter()
                .take(1)
                .for_each(|span| span.arg("late", &text)),
            7 => (self.attempt(1), counter("counter", 1)).1,
            8 => (self.attempt(1), instant!("instant", text = text)).1,
            9 => (self.attempt(1), record_trace(build_event(text))).1,
            10 if depth < 3 => {
                self.attempt(2);
                trace_event!("block", { (0..3).for_each(|_| self.step(depth + 1)) });
            }
            11 => (self.attempt(2), self.tasks.push(async_span("task"))).1,
            12 => drop(self.tasks.pop()),
            13 if is_enabled() => (self.attempt(1), self.flows.push(flow("arrow"))).1,
            14 => {
                if let Some(flow) = self.flows.pop() {
                    self.attempt(1);
                    flow.finish();
                }
            }
            15 => drop(set_enabled(self.rng.u8(..4) > 0)),
            16 => drop(flush_trace().unwrap()),
            17 => self.take(),
            18 => set_capacity(self.rng.usize(2..12)).unwrap(),
            19 if self.rng.bool() => stop_streaming().unwrap(),
            20 if self.rng.bool() => self.restart(),
            _ => {}
        }
    }

    fn take(&mut self) {
        if Stream::current().is_some() {
            // Only a copy.
            drain();
        } else if self.tasks.is_empty() && self.flows.is_empty() {
            // What is left may hold an arrow, which only a stream can count as filtered.
            self.restart();
            stop_streaming().unwrap();
            self.attempt(2);
            (0..2).for_each(|_| instant("taken"));
            let snapshot = drain();
            self.taken += snapshot.record_count() as u64 + snapshot.dropped();
        }
    }

    fn restart(&mut self) {
        let path = format!("{}.json", self.streams.len());
        let builder = Stream::builder(&path).capacity(self.rng.usize(2..12));
        let builder = builder.flush_interval(if self.rng.bool() {
            Duration::MAX
        } else {
            Duration::from_micros(20)
        });
        let builder = builder.when_full(if self.rng.bool() {
            WhenFull::Wait
        } else {
            WhenFull::Drop
        });
        let builder = builder.min_duration(Duration::from_micros(self.rng.u64(..2) * 30));
        self.streams.push((builder.start().unwrap(), path));
    }
}

#[test]
fn any_script_on_tiny_rings_keeps_nesting_and_balances_the_books() {
    isolated(|| {
        // Under Wine each takes a second or more.
        for seed in 0..if cfg!(windows) { 20 } else { 120 } {
            let (open, tasks, flows, streams) = Default::default();
            let mut script = Script {
                rng: Rng::with_seed(seed),
                open,
                tasks,
                flows,
                streams,
                attempted: 0,
                taken: 0,
            };
            (0..250).for_each(|_| script.step(0));
            script.open.clear();
            script.tasks.clear();
            script.flows.clear();
            script.restart();
            stop_streaming().unwrap();
            let mut accounted = script.taken;
            for (stream, path) in &script.streams {
                let trace = Trace::read(path);
                trace.assert_well_formed();
                assert_eq!(
                    (trace.count(), trace.dropped()),
                    (stream.written(), stream.dropped()),
                    "seed {seed}"
                );
                accounted += stream.written() + stream.dropped() + stream.filtered();
            }
            assert_eq!(accounted, script.attempted, "seed {seed}");
        }
    });
}

fn any_text(rng: &mut Rng) -> String {
    let awkward = [
        '"', '\\', '\0', '\n', '\r', '\t', '\u{1b}', '\u{7f}', '\u{2028}', '\u{feff}', ',', ']',
        '/', 'é', '🦀',
    ];
    let len = rng.usize(..80);
    (0..len)
        .map(|_| {
            if rng.bool() {
                awkward[rng.usize(..awkward.len())]
            } else {
                rng.char(..)
            }
        })
        .collect()
}

#[test]
fn any_name_or_argument_comes_back_unchanged() {
    isolated(|| {
        on_request(1024).when_full(WhenFull::Wait).start().unwrap();
        let mut rng = Rng::with_seed(7);
        let mut expected = Vec::new();
        for _ in 0..1500 {
            let (name, text): (&'static str, _) = (any_text(&mut rng).leak(), any_text(&mut rng));
            let (int, float) = (rng.i64(..) >> rng.u8(..64), f64::from_bits(rng.u64(..)));
            let float = if rng.bool() && float.is_finite() {
                float
            } else {
                rng.f64() * 10_f64.powi(rng.i32(-8..20))
            };
            span(name).arg(name, &text);
            expected.push((name, json!({ name: text })));
            instant!(name, text = text, int = int, float = float);
            expected.push((name, json!({"text": text, "int": int, "float": float})));
            trace_event!(name, args = { text: [name, int, float] });
            expected.push((name, json!({ text: [name, int, float] })));
        }
        let trace = stopped();
        assert_eq!(trace.events().len(), expected.len());
        for (event, (name, args)) in trace.events().into_iter().zip(expected) {
            assert_eq!(
                (event["name"].as_str().unwrap(), &event["args"]),
                (name, &args)
            );
        }
    });
}
