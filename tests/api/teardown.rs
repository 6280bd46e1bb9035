//! Recording from the destructors of thread-locals and of pthread keys.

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

#[test]
#[cfg(unix)]
fn a_first_event_from_a_key_destructor_is_recorded_without_a_panic() {
    extern "C" fn farewell(_: *mut libc::c_void) {
        instant("late");
    }
    isolated(|| {
        on_request(64).start().unwrap();
        let named = |name: &str| thread::Builder::new().name(name.into());
        let names = ["longer than the system's limit", "a \"quoted\"\tname"];
        for name in names {
            let thread = named(name).spawn(|| instant("in time"));
            thread.unwrap().join().unwrap();
        }
        // Younger than the key from which `std` drops a thread's handle, so its destructor runs later.
        let mut key = 0;
        // SAFETY: `key` is valid for writes, and the destructor has the required signature.
        let created = unsafe { libc::pthread_key_create(&mut key, Some(farewell)) };
        assert_eq!(created, 0);
        // SAFETY: the key exists, and its value is never dereferenced.
        let arm = move || unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };

        std::panic::set_hook(Box::new(|_| std::process::abort()));
        named(names[1]).spawn(arm).unwrap().join().unwrap();
        drop(std::panic::take_hook());

        let trace = stopped();
        assert_eq!(trace.outline(), ["i in time", "i in time", "i late"]);
        let expected = [(1, names[0]), (2, names[1]), (3, "thread 3")];
        assert_eq!(trace.thread_names(), expected.into());
    });
}
