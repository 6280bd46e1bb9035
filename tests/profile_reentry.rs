//! Profiling from where little is allowed: a global allocator, and a thread's last moments.

#![cfg(feature = "macros")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Mutex;

use ringtrace::{instrument, profile};

static HEAP_LOCK: Mutex<()> = Mutex::new(());

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

/// It calls instrumented code with its lock held, so an allocation by the profiler would deadlock.
struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

#[instrument]
fn bookkeeping() {
    ALLOCATIONS.set(ALLOCATIONS.get() + 1);
}

#[instrument]
// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let _held = cfg!(target_os = "linux").then(|| HEAP_LOCK.lock());
        bookkeeping();
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

fn calls(name: &str) -> u64 {
    let profile = profile::snapshot();
    let row = profile.rows().iter().find(|row| row.name == name);
    row.map_or(0, |row| row.calls)
}

#[test]
fn an_instrumented_allocator_is_counted_and_never_called_by_the_profiler() {
    profile::start();
    let worker = std::thread::spawn(|| {
        let before = ALLOCATIONS.get();
        for _ in 0..1000 {
            let _span = ringtrace::span("boxing");
            std::hint::black_box(Box::new(1));
        }
        ALLOCATIONS.get() - before
    });
    assert_eq!(worker.join().unwrap(), 1000);
    assert!(calls("<Heap as GlobalAlloc>::alloc") >= 1000 && calls("bookkeeping") >= 1000);
}

#[test]
fn calls_from_thread_local_destructors_are_counted() {
    struct Parting;
    #[instrument]
    impl Drop for Parting {
        fn drop(&mut self) {}
    }
    thread_local! {
        static EARLY: Parting = const { Parting };
        static LATE: Parting = const { Parting };
    }
    profile::start();
    for _ in 0..20 {
        let worker = std::thread::spawn(|| {
            EARLY.with(|_| ());
            std::mem::forget(ringtrace::span("never closed"));
            LATE.with(|_| ());
        });
        worker.join().unwrap();
    }
    assert_eq!(
        [calls("<Parting as Drop>::drop"), calls("never closed")],
        [40, 20]
    );
}

#[cfg(unix)]
#[test]
fn calls_after_the_profiler_has_seen_the_thread_end_are_counted() {
    use std::sync::atomic::{AtomicU64, Ordering};

    static KEY: AtomicU64 = AtomicU64::new(0);

    /// Asks for another round until the system stops giving them, which is after at least four.
    #[instrument]
    extern "C" fn last_words(round: *mut std::ffi::c_void) {
        if round.addr() < 4 {
            let key = KEY.load(Ordering::Relaxed) as libc::pthread_key_t;
            // SAFETY: the key exists, and its value is never dereferenced.
            unsafe { libc::pthread_setspecific(key, round.wrapping_byte_add(1)) };
        }
    }

    profile::start();
    let mut key = 0;
    // SAFETY: `key` is valid for writes.
    let status = unsafe { libc::pthread_key_create(&mut key, Some(last_words)) };
    assert_eq!(status, 0);
    KEY.store(key.into(), Ordering::Relaxed);
    for _ in 0..10 {
        let worker = std::thread::spawn(|| last_words(std::ptr::null_mut()));
        worker.join().unwrap();
    }
    assert_eq!(calls("last_words"), 50);
}
