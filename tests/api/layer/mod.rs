//! The `tracing` layer, end to end.
#![cfg(feature = "tracing")]

mod arrows;

mod fields;
mod long_lived;
mod open_spans;
mod service;
mod spans;
mod tasks;

use std::time::Duration;

use crate::common::{FILE, Trace, flush, stop};
use ringtrace::{Layer, LayerStyle, Stream, StreamBuilder};
use tracing_subscriber::Registry;
use tracing_subscriber::prelude::*;

fn install(layer: impl tracing_subscriber::Layer<Registry> + Send + Sync) {
    tracing_subscriber::registry().with(layer).init();
}

/// A layer that records nothing but a slice for each entry.
fn slices() -> Layer {
    ringtrace::layer().style(LayerStyle::Threads)
}

/// A stream that makes a pass only on request.
fn quiet_stream() -> StreamBuilder {
    Stream::builder(FILE).flush_interval(Duration::MAX)
}

/// The trace of `work`, recorded through `layer`.
fn traced(layer: Layer, work: impl FnOnce()) -> Trace {
    install(layer);
    quiet_stream().start().unwrap();
    work();
    stop()
}

fn elsewhere(work: impl FnOnce() + Send) {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap());
}

fn phases(trace: &Trace, name: &str) -> String {
    let events = trace.named(name).into_iter();
    events.map(|event| event["ph"].as_str().unwrap()).collect()
}

/// Runs `body` in a process of its own for each case.
fn for_cases(cases: &[&str], body: impl FnOnce(&str)) {
    let program = crate::common::program(body);
    for case in cases {
        let output = program.run(case);
        let errors = crate::common::text(&output.stderr);
        assert!(output.status.success(), "{case}: {errors}");
    }
}

fn for_both_styles(body: impl FnOnce(LayerStyle)) {
    for_cases(&["threads", "async"], |case| match case {
        "threads" => body(LayerStyle::Threads),
        _ => body(LayerStyle::Async),
    });
}
