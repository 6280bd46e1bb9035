//! Run with `RUSTFLAGS="--cfg ringtrace_off"`.
#![cfg(ringtrace_off)]

mod common;

use ringtrace::*;

#[test]
fn nothing_is_recorded_and_blocks_still_run() {
    common::isolated(|| {
        fn never() -> u8 {
            panic!("evaluated")
        }
        let stream = Stream::builder("trace.json").start().unwrap();
        profile::start();
        assert!(!set_enabled(true) && !is_enabled() && !init_from_env());
        register_thread("main");
        drop((span("span"), span!("span", n = never()), async_span("task")));
        instant!("instant", n = never());
        counter("counter", 1);
        record_trace(build_event("raw"));
        assert_eq!(trace_event!("block", id = never(), { 42 }), 42);
        assert!(drain().is_empty() && profile::snapshot().rows().is_empty());
        stop_streaming().unwrap();
        assert_eq!(
            (
                stream.written(),
                stream.dropped(),
                common::Trace::read("trace.json").count()
            ),
            (0, 0, 0)
        );
    });
}
