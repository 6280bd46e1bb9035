use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use ringtrace::*;

use crate::common::{Trace, eventually, isolated, listing};
use crate::{TRACE, instants, stopped};

/// Runs `body` in a forked child, which then exits normally. Returns its process id.
pub fn fork(body: impl FnOnce()) -> i32 {
    // SAFETY: the child only runs `body` and exits.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        let passed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).is_ok();
        // SAFETY: always safe. It runs the exit hooks, as a return from `main` would.
        unsafe { libc::exit(i32::from(!passed)) };
    }
    pid
}

pub fn assert_succeeds(pid: i32) {
    let mut status = -1;
    // SAFETY: `status` is valid for writes.
    eventually(
        "the child exits",
        || unsafe { libc::waitpid(pid, &mut status, libc::WNOHANG) } == pid,
    );
    assert_eq!(status, 0);
}

#[test]
fn a_child_abandons_the_stream_and_can_start_its_own_while_the_parent_flushes() {
    isolated(|| {
        for black_box in [false, true] {
            let stream = Stream::builder(TRACE)
                .capacity(64)
                .when_full(WhenFull::Wait)
                .black_box(black_box)
                .start()
                .unwrap();
            let done = Arc::new(AtomicBool::new(false));
            let mut attempted = 0;
            let flushing = Arc::clone(&done);
            let flusher = thread::spawn(move || {
                let mut rounds = 0;
                while !flushing.load(Ordering::Relaxed) {
                    instants(1);
                    flush_trace().unwrap();
                    drain();
                    rounds += 1;
                }
                rounds
            });
            for round in 0..20 {
                let mut inherited = Some((span("inherited"), async_span("task")));
                let path = format!("child-{round}.json");
                let child = fork(|| {
                    assert!(
                        Stream::current().is_none() && !is_enabled() && stream.error().is_none()
                    );
                    assert!(
                        flush_trace().unwrap() == 0
                            && stop_streaming().is_ok()
                            && drain().is_empty()
                    );
                    assert_eq!(stream.dropped(), 0);
                    assert!(Stream::builder(TRACE).start().is_err());
                    if round % 2 == 0 {
                        drop(inherited.take());
                    }
                    Stream::builder(&path).start().unwrap();
                    instant("child");
                    drop(inherited.take());
                });
                assert_succeeds(child);
                let trace = Trace::read(path);
                assert_eq!(
                    (trace.outline(), &trace.only("child")["pid"]),
                    (vec!["i child".into()], &child.into())
                );
                attempted += 3;
            }
            done.store(true, Ordering::Relaxed);
            attempted += flusher.join().unwrap();

            let trace = stopped();
            assert_eq!((trace.count(), stream.written()), (attempted, attempted));
            trace.assert_well_formed();
            assert_eq!(listing(".").len(), 21);
        }
    });
}

#[test]
fn a_child_does_not_keep_a_dead_parents_lock() {
    isolated(|| {
        let (mut released, release) = std::io::pipe().unwrap();
        let mut release = Some(release);
        let parent = fork(|| {
            Stream::builder(TRACE).start().unwrap();
            fork(|| {
                drop(release.take());
                std::fs::write("running", "").unwrap();
                std::io::read_to_string(&mut released).unwrap();
            });
            // SAFETY: always safe. Unlike `exit`, it does not stop the stream.
            unsafe { libc::_exit(0) };
        });
        assert_succeeds(parent);
        eventually("the child runs", || {
            std::path::Path::new("running").exists()
        });
        Stream::builder(TRACE).start().unwrap();
    });
}

#[test]
fn a_child_can_stream_and_save_when_forked_among_threads_that_start_and_end() {
    isolated(|| {
        Stream::builder(TRACE).start().unwrap();
        for _ in 0..2 {
            thread::spawn(|| {
                loop {
                    thread::spawn(|| instants(1)).join().unwrap()
                }
            });
        }
        for _ in 0..10 * crate::kills() {
            assert_succeeds(fork(|| {
                save_trace("saved.json").unwrap();
                Stream::builder("child.json").start().unwrap();
                instant("child");
            }));
            assert_eq!(Trace::read("child.json").outline(), ["i child"]);
        }
    });
}

#[test]
fn a_child_can_record_when_forked_during_the_first_use() {
    isolated(|| {
        // Each trial is a process that has not used the library yet.
        for trial in 0..300 {
            assert_succeeds(fork(|| {
                static GO: AtomicBool = AtomicBool::new(false);
                let first_use = || {
                    set_enabled(true);
                    instant("first");
                    profile::start();
                    drop(span("first"));
                };
                thread::spawn(move || {
                    GO.store(true, Ordering::Relaxed);
                    first_use();
                });
                while !GO.load(Ordering::Relaxed) {
                    std::hint::spin_loop();
                }
                (0..trial * 10).for_each(|_| std::hint::spin_loop());
                assert_succeeds(fork(|| {
                    first_use();
                    // SAFETY: always safe. It skips the profile's report.
                    unsafe { libc::_exit(0) };
                }));
                // SAFETY: as above.
                unsafe { libc::_exit(0) };
            }));
        }
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_child_of_a_parent_that_never_recorded_can_rotate_compress_and_dump() {
    isolated(|| {
        for _ in 0..2 {
            thread::spawn(|| {
                loop {
                    thread::spawn(|| ()).join().unwrap()
                }
            });
        }
        for _ in 0..10 * crate::kills() {
            assert_succeeds(fork(|| {
                let rotating = Stream::builder(TRACE).rotate(1024, 2).gzip(true);
                rotating.start().unwrap();
                instants(40);
                let limit = Duration::from_nanos(1);
                let flight = Stream::flight_recorder(Duration::from_secs(60), 1 << 20);
                (flight
                    .dump_when_slower_than("slow", limit, "slow.json")
                    .start())
                .unwrap();
                let slow = span("slow");
                instants(2);
                drop(slow);
                stop_streaming().unwrap();
                eventually("its threads end", || listing("/proc/self/task").len() == 1);
            }));
        }
        assert_eq!(listing(".").len() as u64, 2 + 10 * crate::kills());
    });
}
