//! The models, a file for each part of the protocol. They cite the rules of `docs/architecture.md`.

mod black_box;
mod books;
mod capacity;
mod drain;
mod epoch;
mod once;
mod pool;
mod reclaim;
mod ring;
mod stream;
mod tickets;
mod tree;
mod wait;
mod writer;

use loom::thread::{Builder, JoinHandle};

use crate::collect::live;
use crate::record::local::{self, registry};
use crate::record::ring::RingConfig;
use crate::{gate, sync};

const PREEMPTIONS: usize = 2;

/// Runs `body` in every schedule.
fn check(body: impl Fn() + Copy + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(PREEMPTIONS);
    builder.check(move || {
        sync::statics::prepare();
        join(spawn(body));
    });
}

/// Like [`check`], with the gate on, on a thread that has track 1 and a ring of `capacity` records.
fn model(capacity: usize, body: impl Fn() + Copy + Send + Sync + 'static) {
    check(move || {
        gate::set_enabled(true);
        // Both statics are made now: a first use would order the threads that race for it.
        drop(live::collector());
        registry().set_ring_config(RingConfig::in_memory(capacity));
        assert!(local::register(1));
        body();
        local::end_thread();
    });
}

/// loom's own stacks are too small for a debug build of the writer.
fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    Builder::new().stack_size(1 << 15).spawn(work).unwrap()
}

fn join<T>(thread: JoinHandle<T>) -> T {
    thread.join().unwrap()
}
