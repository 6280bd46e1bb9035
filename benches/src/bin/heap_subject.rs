//! The program that `heap` measures, under the global allocator that a feature chooses.
//!
//! `heap_subject WORK ROUNDS` prints the CPU time of a round and the wall time of one, in ns, and then its resident MiB.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::time::Instant;

use ringtrace_benches::{memory_mib, os_clock};
use serde_json::{Value, json};

#[cfg(feature = "heap")]
#[global_allocator]
static ALLOCATOR: ringtrace::Heap = ringtrace::Heap::new(std::alloc::System);

#[cfg(all(feature = "dhat", not(feature = "heap")))]
#[global_allocator]
static ALLOCATOR: dhat::Alloc = dhat::Alloc;

/// A round is one allocation with its free, among 64 that are live.
fn pairs(largest: usize) -> impl FnMut(usize) {
    let mut recent = [const { Vec::<u8>::new() }; 64];
    move |round| recent[round % 64] = black_box(Vec::with_capacity(16 + round * 56 % largest))
}

/// A round parses a document into a tree, which takes the place of an older one in a cache.
fn documents() -> impl FnMut(usize) {
    let item = |id: u32| json!({ "id": id, "name": format!("item {id}"), "tags": ["a", "bb", "ccc"], "owner": { "name": "someone" } });
    let (text, mut cache) = (
        Value::from_iter((0..20).map(item)).to_string(),
        BTreeMap::new(),
    );
    move |round| {
        let _span = ringtrace::span("document");
        let tree: Value = serde_json::from_str(&text).expect("JSON");
        cache.insert(format!("key {}", round % 500), tree);
    }
}

/// Returns the times of a round, after a tenth as many to warm up.
fn time(rounds: usize, mut round: impl FnMut(usize)) -> [f64; 2] {
    (0..rounds / 10).for_each(&mut round);
    let cpu = || os_clock(libc::CLOCK_PROCESS_CPUTIME_ID);
    let before = (cpu(), Instant::now());
    (0..rounds).for_each(round);
    [cpu() - before.0, before.1.elapsed()].map(|it| it.as_nanos() as f64 / rounds as f64)
}

fn main() {
    #[cfg(feature = "dhat")]
    let _profiler = dhat::Profiler::builder().file_name("/dev/null").build();
    ringtrace::init_from_env();
    let words = Vec::from_iter(std::env::args().skip(1));
    let rounds = words[1].parse().expect("a number of rounds");
    // A heap that lasts, so that there are samples to tell each free from.
    let resident = black_box(Vec::from_iter(
        (0..5000).map(|_| Vec::<u8>::with_capacity(20_000)),
    ));
    let [cpu, wall] = match &*words[0] {
        "small" => time(rounds, pairs(112)),
        "mixed" => time(rounds, pairs(1000)),
        "documents" => time(rounds, documents()),
        other => panic!("there is no work called {other}"),
    };
    println!("{cpu} {wall} {}", memory_mib("VmRSS"));
    drop(resident);
}
