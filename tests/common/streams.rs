//! Shorthands for tests that record.

use std::time::Duration;

use ringtrace::{Record, RecordKind, Stream, StreamBuilder};

pub const TRACE: &str = "trace.json";

/// A stream whose writer moves only when it is asked to.
pub fn on_request(capacity: usize) -> StreamBuilder {
    Stream::builder(TRACE)
        .capacity(capacity)
        .flush_interval(Duration::MAX)
}

/// Stops the stream, and reads its file.
pub fn stopped() -> super::Trace {
    ringtrace::stop_streaming().unwrap();
    super::Trace::read(TRACE)
}

/// Drains, and spells each record as `>name@depth`, `<name@depth` or `name@depth`.
pub fn drained() -> Vec<String> {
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

pub fn instants(count: usize) {
    (0..count).for_each(|_| ringtrace::instant("tick"));
}

pub fn pause(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}

/// How many times a test with random kills repeats.
pub fn kills() -> u64 {
    std::env::var("TEST_KILLS").map_or(12, |count| count.parse().unwrap())
}

#[cfg(unix)]
pub fn limit_file_size(bytes: libc::rlim_t) {
    let limit = libc::rlimit {
        rlim_cur: bytes,
        rlim_max: libc::RLIM_INFINITY,
    };
    // SAFETY: `limit` is a valid value.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
}
