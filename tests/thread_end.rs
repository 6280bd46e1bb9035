//! The hooks at a thread's end, on a system that is made to be slow or to behave like macOS.
//!
//! These tests replace a libc function and overwrite thread-local memory. ThreadSanitizer survives neither,
//! so they are apart from `api`.
#![cfg(all(target_os = "linux", target_env = "gnu", not(ringtrace_off)))]

mod common;

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::Barrier;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;
use std::{ptr, thread};

use common::{FILE, flush, isolated, stop};
use ringtrace::*;

type Destructor = Option<unsafe extern "C" fn(*mut c_void)>;

thread_local! {
    /// This thread is to stop in its next `pthread_key_create`, between two meetings at `STALL`.
    static STALLS: Cell<bool> = const { Cell::new(false) };
}
static STALL: Barrier = Barrier::new(2);
static STALLED_KEY: AtomicU32 = AtomicU32::new(0);

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_key_create(key: *mut u32, destructor: Destructor) -> c_int {
    unsafe extern "C" {
        /// glibc's other name for it.
        fn __pthread_key_create(key: *mut u32, destructor: Destructor) -> c_int;
    }
    // SAFETY: the caller's arguments.
    let status = unsafe { __pthread_key_create(key, destructor) };
    if STALLS.take() {
        // SAFETY: the call above wrote it.
        STALLED_KEY.store(unsafe { *key }, Ordering::SeqCst);
        STALL.wait();
        STALL.wait();
    }
    status
}

/// False if there is no such key.
fn set_key(key: &AtomicU32, value: *const c_void) -> bool {
    // SAFETY: glibc checks the key, and each caller passes what the key's destructor expects.
    unsafe { libc::pthread_setspecific(key.load(Ordering::SeqCst), value) == 0 }
}

#[test]
fn a_thread_that_is_making_the_key_holds_up_neither_a_child_nor_another_thread() {
    isolated(|| {
        Stream::builder(FILE).start().unwrap();
        let stalled = thread::spawn(|| {
            STALLS.set(true);
            instant("stalled");
            set_key(&STALLED_KEY, ptr::null())
        });
        STALL.wait();
        let mut status = -1;
        // SAFETY: the child only records and exits, or is ended by its alarm. `status` is valid for writes.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(60);
                set_enabled(true);
                instant("child");
                libc::_exit(drain().is_empty().into());
            }
            libc::waitpid(child, &mut status, 0);
        }
        assert_eq!(status, 0);

        instant("overtakes");
        STALL.wait();
        assert!(!stalled.join().unwrap(), "the spare key was kept");
        assert_eq!(stop().outline(), ["i overtakes", "i stalled"]);
    });
}

/// Gives all of the program's thread-locals their initial values on this thread.
fn reset_thread_locals() {
    unsafe extern "C" fn reset(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the loader describes the program, which comes first. This thread's block has the size of
        // the segment, and nothing borrows a thread-local between two key destructors.
        unsafe {
            let object = *object;
            let mut segments = (0..object.dlpi_phnum.into()).map(|n| *object.dlpi_phdr.add(n));
            let tls = segments.find(|found| found.p_type == libc::PT_TLS).unwrap();
            let image = (object.dlpi_addr + tls.p_vaddr) as *const u8;
            for at in 0..tls.p_memsz as usize {
                let given = at < tls.p_filesz as usize;
                *object.dlpi_tls_data.cast::<u8>().add(at) = if given { *image.add(at) } else { 0 };
            }
        }
        1
    }
    // SAFETY: `reset` uses no data.
    unsafe { libc::dl_iterate_phdr(Some(reset), ptr::null_mut()) };
}

/// What a thread does in each of its four rounds of key destructors, given the round's number.
type Farewell = Box<dyn FnMut(u32)>;

/// Older than the library's key, as dyld's is, so its destructor comes first in each round.
static RESETTING_KEY: AtomicU32 = AtomicU32::new(0);

fn make_resetting_key() {
    unsafe extern "C" fn each_round(value: *mut c_void) {
        reset_thread_locals();
        // SAFETY: the leaked value from `run_thread`, which only this thread uses.
        let (round, farewell) = unsafe { &mut *value.cast::<(u32, Farewell)>() };
        *round += 1;
        farewell(*round);
        set_key(&RESETTING_KEY, value);
    }
    // SAFETY: the place is valid for writes.
    let status = unsafe { pthread_key_create(RESETTING_KEY.as_ptr(), Some(each_round)) };
    assert_eq!(status, 0);
}

/// Runs `body` on a thread whose thread-locals are reset before each call of its farewell.
fn run_thread(body: fn() -> Farewell) {
    let run = move || {
        set_key(
            &RESETTING_KEY,
            Box::into_raw(Box::new((0u32, body()))).cast(),
        )
    };
    assert!(thread::spawn(run).join().unwrap());
}

#[test]
fn rings_are_reclaimed_though_thread_locals_are_freed_first() {
    isolated(|| {
        make_resetting_key();
        let stream = Stream::builder(FILE).capacity(8).start().unwrap();
        // More than can have a track at one time.
        for count in 1..=1100 {
            run_thread(|| {
                instant("alive");
                Box::new(|_| ())
            });
            if count % 100 == 0 {
                flush();
            }
        }
        assert_eq!((stream.written(), stream.dropped()), (1100, 0));
    });
}

#[test]
fn a_thread_keeps_its_track_and_its_tree_when_its_thread_locals_are_freed() {
    isolated(|| {
        make_resetting_key();
        let stream = Stream::builder(FILE).start().unwrap();
        profile::start();
        let (start, whole) = (Instant::now(), span("whole"));
        run_thread(|| {
            let mut open = vec![span("never ended"), span("ended late")];
            Box::new(move |round| {
                match round {
                    1 => drop(open.pop()),
                    2 => record_trace(build_event("raw")),
                    _ => {}
                }
                drop(span("farewell"));
            })
        });
        drop(whole);
        // A call that was left running will have outlasted `whole` after this.
        thread::sleep(start.elapsed());

        let trace = stop();
        let mut found = trace.outline();
        found.sort();
        let expected = [
            "B never ended",
            "X ended late",
            "X farewell",
            "X farewell",
            "X whole",
            "i raw",
        ];
        assert_eq!(found, expected);
        let on_its_track = trace.events().into_iter().filter(|event| event["tid"] == 2);
        assert_eq!(on_its_track.count(), 5);
        assert_eq!(stream.dropped(), 2, "the farewells after the hooks");

        let profile = profile::snapshot();
        let row = |name| profile.rows().iter().find(|row| row.name == name).unwrap();
        assert_eq!(row("farewell").calls, 4);
        assert_eq!(row("ended late").self_time, row("ended late").total_time);
        assert!(row("never ended").total_time <= row("whole").total_time);
    });
}
