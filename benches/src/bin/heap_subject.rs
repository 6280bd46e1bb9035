//! The program that `heap` measures, under the global allocator that a feature chooses.
//!
//! `heap_subject WORK` reads numbers of rounds from its input. After each it prints the CPU time of a round in ns, and its resident MiB.

use std::collections::BTreeMap;
use std::hint::black_box;

use ringtrace_benches::{memory_mib, os_clock};
use serde_json::{Value, json};

#[cfg(feature = "heap")]
#[global_allocator]
static ALLOCATOR: ringtrace::Heap = ringtrace::Heap::new(std::alloc::System);

#[cfg(all(feature = "system", not(any(feature = "heap", feature = "dhat"))))]
#[global_allocator]
static ALLOCATOR: std::alloc::System = std::alloc::System;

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

fn serve(mut round: impl FnMut(usize)) {
    let (cpu, mut done) = (|| os_clock(libc::CLOCK_PROCESS_CPUTIME_ID), 0);
    for line in std::io::stdin().lines() {
        let (rounds, before) = (
            line.expect("input").parse::<usize>().expect("a number"),
            cpu(),
        );
        (done..done + rounds).for_each(&mut round);
        let nanos = (cpu() - before).as_nanos() as f64 / rounds as f64;
        println!("{nanos} {}", memory_mib("VmRSS"));
        done += rounds;
    }
}

fn main() {
    #[cfg(feature = "dhat")]
    let _profiler = dhat::Profiler::builder().file_name("/dev/null").build();
    ringtrace::init_from_env();
    // A heap that lasts, so that there are samples to tell each free from.
    let resident = black_box(Vec::from_iter(
        (0..5000).map(|_| Vec::<u8>::with_capacity(20_000)),
    ));
    match &*std::env::args().nth(1).expect("the work") {
        "small" => serve(pairs(112)),
        "mixed" => serve(pairs(1000)),
        "documents" => serve(documents()),
        other => panic!("there is no work called {other}"),
    }
    drop(resident);
}
