//! Recording from thread-local destructors.

use std::cell::RefCell;
use std::thread;

use ringtrace::*;

use crate::common::isolated;
use crate::{on_request, stopped};

struct Records(&'static str);

impl Drop for Records {
    fn drop(&mut self) {
        drop(span!(self.0, why = %"teardown"));
    }
}

thread_local! {
    static EARLY: Records = const { Records("early") };
    static LATE: Records = const { Records("late") };
    static GUARD: RefCell<Option<Span>> = const { RefCell::new(None) };
}

#[test]
fn destructors_record_whichever_order_they_run_in() {
    isolated(|| {
        let stream = on_request(64).start().unwrap();
        let around = || {
            EARLY.with(|_| ());
            GUARD.with_borrow_mut(|guard| *guard = Some(span("held to the end")));
            LATE.with(|_| ());
        };
        thread::spawn(around).join().unwrap();
        thread::spawn(|| EARLY.with(|_| ())).join().unwrap();
        let trace = stopped();
        assert_eq!(
            stream.written()
                + stream.dropped()
                + trace
                    .named("held to the end")
                    .iter()
                    .filter(|span| span["ph"] == "B")
                    .count() as u64,
            4
        );
        if cfg!(unix) {
            assert_eq!(
                trace.outline(),
                ["X late", "X held to the end", "X early", "X early"]
            );
        }
    });
}

#[test]
#[cfg(target_os = "linux")]
fn an_event_after_the_track_has_closed_is_counted() {
    use std::sync::atomic::{AtomicU32, Ordering};

    static KEY: AtomicU32 = AtomicU32::new(0);
    fn arm(round: usize) {
        // SAFETY: the key exists, and its value is never dereferenced.
        unsafe {
            libc::pthread_setspecific(
                KEY.load(Ordering::Relaxed),
                std::ptr::without_provenance(round),
            )
        };
    }
    extern "C" fn each_round(round: *mut libc::c_void) {
        instant("from a key");
        if round.addr() < 3 {
            arm(round.addr() + 1);
        }
    }
    isolated(|| {
        let stream = on_request(64).start().unwrap();
        // SAFETY: the place is valid for writes, and the destructor has the required signature.
        let created = unsafe { libc::pthread_key_create(KEY.as_ptr(), Some(each_round)) };
        assert_eq!(created, 0);
        thread::spawn(|| (instant("alive"), arm(1))).join().unwrap();
        let trace = stopped();
        assert_eq!(stream.written() + stream.dropped(), 4);
        assert!(trace.dropped() > 0);
    });
}
