//! The public API, end to end. Each test that records runs in a process of its own.
#![cfg(not(ringtrace_off))]

mod bad_input;
#[cfg(unix)]
mod black_box;
mod buffers;
#[path = "../common/mod.rs"]
mod common;
mod environment;
#[cfg(unix)]
mod exits;
#[cfg(unix)]
mod file_changes;
mod filters;
mod flight;
#[cfg(unix)]
mod fork;
mod gate;
mod properties;
mod raw_events;
mod rotation;
mod sinks;
mod spans;
mod streams;
mod teardown;
mod threads;
mod viewers;

use std::time::Duration;

use ringtrace::{Record, RecordKind, Stream, StreamBuilder};

const TRACE: &str = "trace.json";

/// A stream whose writer moves only when it is asked to.
fn on_request(capacity: usize) -> StreamBuilder {
    Stream::builder(TRACE)
        .capacity(capacity)
        .flush_interval(Duration::MAX)
}

/// Stops the stream, and reads its file.
fn stopped() -> common::Trace {
    ringtrace::stop_streaming().unwrap();
    common::Trace::read(TRACE)
}

/// Drains, and spells each record as `>name@depth`, `<name@depth` or `name@depth`.
fn drained() -> Vec<String> {
    let spell = |record: Record| {
        let mark = match record.kind {
            RecordKind::SpanBegin => ">",
            RecordKind::SpanEnd => "<",
            _ => "",
        };
        format!("{mark}{}@{}", record.name, record.depth)
    };
    ringtrace::drain()
        .threads
        .into_iter()
        .flat_map(|thread| thread.records)
        .map(spell)
        .collect()
}

fn instants(count: usize) {
    (0..count).for_each(|_| ringtrace::instant("tick"));
}

fn pause(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}
