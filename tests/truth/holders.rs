//! Ways to hold memory. Each case knows its own bytes, and prints them as lines of `KEY FUNCTION BYTES`.

use std::hint::black_box;
use std::mem::forget;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::sync_channel;
use std::thread;

const MB: usize = 1_000_000;

unsafe extern "C" {
    safe fn fork() -> i32;
    safe fn pthread_atfork(
        before: extern "C" fn(),
        in_parent: extern "C" fn(),
        in_child: extern "C" fn(),
    ) -> i32;
    safe fn wait(status: &mut i32) -> i32;
    safe fn raise(signal: i32) -> i32;
    safe fn _exit(code: i32) -> !;
    safe fn calloc(count: usize, size: usize) -> *mut u8;
    safe fn posix_memalign(memory: &mut *mut u8, alignment: usize, size: usize) -> i32;
    fn realloc(memory: *mut u8, size: usize) -> *mut u8;
    fn strdup(text: *const u8) -> *mut u8;
    fn free(memory: *mut u8);
}

fn tell(function: &str, peak: usize, live: usize) {
    println!("peak_bytes {function} {peak}\nlive_bytes {function} {live}");
}

/// Defines functions that each allocate one block, and that the compiler can neither inline nor merge.
macro_rules! holders {
    ($($name:ident)*) => {$(
        #[inline(never)]
        fn $name(size: usize) -> Vec<u8> {
            black_box(stringify!($name));
            black_box(Vec::with_capacity(size))
        }
    )*};
}
holders!(churns leaks briefly afterwards produces in_parent in_child);

fn blocks(holder: fn(usize) -> Vec<u8>, size: usize, bytes: usize) -> Vec<Vec<u8>> {
    (0..bytes / size).map(|_| holder(size)).collect()
}

/// A hundred bytes come and go for each that stays, and of the same sizes.
fn leak() {
    let (mut recent, mut leaked) = ([const { Vec::new() }; 64], 0);
    for at in 0..6_000_000_usize {
        let size = 16 + at.wrapping_mul(2_654_435_761) % 2000;
        recent[at % 64] = churns(size);
        if at % 101 == 0 {
            forget(leaks(size));
            leaked += size;
        }
    }
    drop(recent);
    tell("leaks", leaked, leaked);
    println!("live_bytes churns 0");
}

fn short_peak() {
    drop(blocks(briefly, 10_000, 200 * MB));
    forget(blocks(afterwards, 10_000, 60 * MB));
    tell("briefly", 200 * MB, 0);
    tell("afterwards", 0, 60 * MB);
}

#[inline(never)]
fn grows() {
    let mut all = Vec::new();
    for number in 0..5_000_000_u64 {
        all.push(number);
    }
    let peak = 8 * all.capacity();
    all.shrink_to_fit();
    tell("grows", peak, 8 * all.capacity());
    forget(black_box(all));
}

/// Short threads allocate, and one other frees all but a tenth.
fn threads() {
    let (sender, receiver) = sync_channel(4);
    let consumer = thread::spawn(|| {
        let kept = receiver.into_iter().step_by(10);
        kept.for_each(forget::<Vec<u8>>);
    });
    for _ in 0..300 {
        let produce = || (0..100).for_each(|_| sender.send(produces(20_000)).unwrap());
        thread::scope(|scope| drop(scope.spawn(produce)));
    }
    drop(sender);
    consumer.join().unwrap();
    tell("produces", 60 * MB, 60 * MB);
}

/// The child frees what it has inherited, which the parent keeps. Meanwhile another thread allocates.
fn forks(in_the_child: fn()) {
    let inherited = blocks(in_parent, 10_000, 100 * MB);
    let churner = thread::spawn(|| (0..20_000).for_each(|_| drop(churns(20 * MB))));
    while !churner.is_finished() {
        if fork() == 0 {
            drop(churns(20 * MB));
            _exit(0);
        }
        wait(&mut 0);
    }
    if fork() == 0 {
        let half = inherited.into_iter().step_by(2);
        half.for_each(forget);
        forget(blocks(in_child, 10_000, 80 * MB));
        in_the_child();
        _exit(0);
    }
    let mut status = 1;
    assert!(wait(&mut status) > 0 && status == 0);
    forget(inherited);
    tell("in_parent", 100 * MB, 100 * MB);
}

/// A child has ended before its parent allocates more.
fn child_first() {
    if fork() == 0 {
        forget(in_child(70 * MB));
        _exit(0);
    }
    wait(&mut 0);
    drop(in_parent(100 * MB));
    tell("in_child", 0, 70 * MB);
    tell("in_parent", 100 * MB, 0);
}

/// Each fork waits for a lock, under which the case `forks_under_a_lock` allocates.
pub extern "C" fn lock_at_forks() {
    extern "C" fn unlock() {
        IS_LOCKED.store(false, SeqCst);
    }
    assert_eq!(pthread_atfork(lock, unlock, unlock), 0);
}

static IS_LOCKED: AtomicBool = AtomicBool::new(false);

extern "C" fn lock() {
    while IS_LOCKED.swap(true, SeqCst) {
        thread::yield_now();
    }
}

fn forks_under_a_lock() {
    lock();
    let doomed = churns(20 * MB);
    let holder = thread::spawn(|| {
        thread::sleep(std::time::Duration::from_millis(50));
        drop((doomed, churns(20 * MB)));
        IS_LOCKED.store(false, SeqCst);
    });
    if fork() == 0 {
        _exit(0);
    }
    holder.join().unwrap();
    forget(leaks(50 * MB));
    println!("live_bytes churns 0\nlive_bytes leaks {}", 50 * MB);
}

#[inline(never)]
fn in_c() {
    let mut aligned = std::ptr::null_mut();
    assert_eq!(posix_memalign(&mut aligned, 4096, 8 * MB), 0);
    // SAFETY: each pointer is from C's allocator, and is freed at most once. The text has zeroes after it.
    unsafe {
        let text = black_box(realloc(calloc(4, MB), 16 * MB));
        text.write_bytes(b'a', 2 * MB - 1);
        black_box(strdup(text));
        free(black_box(aligned));
    }
    tell("in_c", 26 * MB, 18 * MB);
}

/// Under `RUST_BACKTRACE`, `std` allocates megabytes for its message.
#[inline(never)]
fn runs_out() {
    let mut all = black_box(Vec::<u8>::with_capacity(MB));
    tell("runs_out", MB, MB);
    all.reserve_exact(1 << 60);
    black_box(all);
}

/// `in_the_child` runs at the end of a forked process, which then holds 50 MB from `in_parent` and 80 from `in_child`.
pub fn run(case: &str, in_the_child: fn()) {
    match case {
        "leak" => leak(),
        "short_peak" => short_peak(),
        "grows" => grows(),
        "threads" => threads(),
        "forks" => forks(in_the_child),
        "child_first" => child_first(),
        "forks_under_a_lock" => forks_under_a_lock(),
        "in_c" => in_c(),
        "killed" => {
            forget(blocks(leaks, 1000, 30 * MB));
            tell("leaks", 30 * MB, 30 * MB);
            raise(9);
        }
        "out_of_memory" => runs_out(),
        _ => panic!("there is no case {case}"),
    }
}
