//! When threads were running, blocked and preempted.
//!
//! A busy machine turns running into preempted, and wakes a sleeper late. So these tests compare the states with
//! the thread's own CPU time, or give lower bounds.

use std::collections::BTreeMap;
use std::hint::spin_loop;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::channel;
use std::time::Duration;
use std::{fs, thread};

use ringtrace::{Stream, span};
use serde_json::Value;

use crate::common::confine::{deny, unprivileged};
use crate::common::{
    Trace, eventually, finish, flush, isolated, listing, nanos, program, ready, text,
};
use crate::*;

const MS: u64 = 1_000_000;

fn within(name: &'static str, work: impl FnOnce()) {
    let _span = span(name);
    work();
}

/// Until this thread has had so much more CPU time.
fn spin(millis: u64) {
    let cpu = || ringtrace_core::os::read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap();
    let end = cpu() + millis * MS;
    while cpu() < end {
        (0..1000).for_each(|_| spin_loop());
    }
}

/// Keeps this thread, and those that it starts, on the CPU that it is on.
fn stay_on_this_cpu() {
    // SAFETY: zeroes are an empty set, and the size is its own.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut set);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
    }
}

/// Whether an ordinary user may have the kernel's records here.
fn has_switch_records() -> bool {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let level = read("/proc/sys/kernel/perf_event_paranoid")
        .trim()
        .parse::<i32>();
    let is_emulated = std::env::var_os("TEST_CHILD_RUNNER").is_some();
    level.is_ok_and(|level| level <= 2)
        && read("/proc/self/status").contains("Seccomp:\t0")
        && !is_emulated
}

impl Trace {
    fn states(&self) -> impl Iterator<Item = &Value> {
        self.0
            .iter()
            .filter(|event| event["cat"] == "ringtrace.state")
    }

    /// The row that has the states of the thread `tid`.
    fn row_of(&self, tid: &Value) -> &Value {
        let mut names = self.named("thread_name").into_iter();
        &names
            .find(|name| name["args"]["states_of"] == *tid)
            .unwrap()["tid"]
    }

    /// The ended states of the thread during its one span called `name`.
    fn during(&self, name: &str) -> impl Iterator<Item = (&Value, u64)> {
        let extent = |event: &Value| {
            (
                nanos(&event["ts"]),
                nanos(&event["ts"]) + nanos(&event["dur"]),
            )
        };
        let (span, row) = (self.only(name), self.row_of(&self.only(name)["tid"]));
        let own = self
            .states()
            .filter(move |state| state["tid"] == *row && state["ph"] == "X");
        own.filter_map(move |state| {
            let ((start, end), (from, to)) = (extent(span), extent(state));
            Some((state, end.min(to).checked_sub(start.max(from))?))
        })
    }

    fn millis_in(&self, name: &str, state: &str) -> u64 {
        let wanted = self
            .during(name)
            .filter(|(event, _)| event["name"] == state);
        wanted.map(|(_, nanos)| nanos).sum::<u64>() / MS
    }

    /// How far off the two ends of the span may be together.
    fn error_millis(&self, name: &str) -> u64 {
        let resolutions = self
            .during(name)
            .map(|(state, _)| state["args"]["resolution_ns"].as_u64());
        2 * resolutions.max().flatten().unwrap_or(0) / MS
    }
}

#[test]
fn a_spin_a_sleep_and_a_wait_for_a_cpu_look_different_with_and_without_perf_events() {
    let program = program(|_| {
        ringtrace::init_from_env();
        ringtrace::register_thread("worker");
        // SAFETY: it takes no arguments.
        ringtrace::instant!("id", os_tid = unsafe { libc::gettid() });
        (0..2).for_each(|_| _ = ringtrace::flush_trace());
        within("spin", || spin(300));
        within("sleep", || pause(300));
        stay_on_this_cpu();
        static DONE: AtomicBool = AtomicBool::new(false);
        thread::spawn(|| {
            while !DONE.load(Relaxed) {
                spin_loop()
            }
        });
        within("crowded", || spin(300));
        DONE.store(true, Relaxed);
    });
    for is_denied in [false, true] {
        let mut command = program.command("");
        command
            .env("RINGTRACE_FILE", TRACE)
            .env("RINGTRACE_THREAD_STATES", "1");
        unprivileged(&mut command);
        if is_denied {
            deny(&mut command, &[libc::SYS_perf_event_open]);
        }
        let output = finish(command.spawn().unwrap());
        assert!(output.status.success(), "{}", text(&output.stderr));
        let trace = program.trace(TRACE);
        for (name, state, least) in [
            ("spin", "running", 280),
            ("sleep", "blocked", 280),
            ("crowded", "running", 280),
            ("crowded", "preempted", 150),
        ] {
            let (found, error) = (trace.millis_in(name, state), trace.error_millis(name));
            assert!(
                found + error >= least,
                "{name}: {found} ms {state}, within {error}"
            );
        }
        assert!(trace.millis_in("sleep", "running") <= 20 + trace.error_millis("sleep"));
        let is_estimate = |(state, _): (&Value, u64)| state["args"]["resolution_ns"].is_u64();
        let is_exact = !is_denied && has_switch_records();
        assert!(
            trace
                .during("spin")
                .all(|state| is_estimate(state) != is_exact)
        );
        if is_exact {
            assert_eq!(trace.millis_in("spin", "blocked"), 0);
        }

        assert!(trace.states().all(|state| state["ph"] == "X"));
        let (id, names) = (trace.only("id"), trace.named("thread_name"));
        let name = names.iter().find(|name| name["tid"] == id["tid"]).unwrap();
        assert_eq!(name["args"]["os_tid"], id["args"]["os_tid"]);
        // Viewers sort rows by this number.
        assert_eq!(*trace.row_of(&id["tid"]), id["tid"].as_u64().unwrap() + 1);
    }
}

#[test]
fn states_are_in_segments_and_dumps_but_in_no_counter_and_no_copy() {
    isolated(|| {
        let segments = Stream::builder("segments/t.json").rotate(2048, 1000);
        let stream = Stream::flight_recorder(Duration::from_secs(600), 8 << 20)
            .thread_states(true)
            .dump_when_slower_than("blocked", Duration::from_millis(1), "never.json")
            .also(segments.min_duration(Duration::from_secs(600)))
            .start()
            .unwrap();
        assert!(ringtrace::snapshot_default_buffer().is_empty());
        for _ in 0..40 {
            within("nap", || {
                pause(2);
                spin(1);
            });
            ringtrace::flush_trace().unwrap();
        }
        assert_eq!(stream.dump("dump.json").unwrap(), 40);
        ringtrace::save_trace("copy.json").unwrap();
        ringtrace::stop_streaming().unwrap();
        let other = &stream.others()[0];
        assert_eq!(
            [
                stream.written(),
                stream.filtered(),
                other.written() + other.filtered()
            ],
            [40, 0, 40]
        );
        assert_eq!(listing("."), ["copy.json", "dump.json", "segments"]);
        assert_eq!(Trace::read("copy.json").states().count(), 0);

        let dump = Trace::read("dump.json");
        let tid = &dump.named("nap")[0]["tid"];
        assert_eq!(dump.states().filter(|state| state["ph"] == "B").count(), 1);
        let segments = listing("segments");
        assert!(segments.len() > 2);
        for name in &segments[..segments.len() - 1] {
            let path = format!("segments/{name}");
            assert!(fs::metadata(&path).unwrap().len() < 2048 + 600);
            let segment = Trace::read(path);
            assert!(segment.states().count() > 0);
            assert!(
                segment
                    .states()
                    .all(|state| state["tid"] == *segment.row_of(tid))
            );
        }
    });
}

#[test]
#[ignore = "needs perf events"]
fn switches_that_overflow_the_kernels_buffer_are_marked() {
    assert!(has_switch_records(), "this test needs perf events");
    isolated(|| {
        ringtrace::register_thread("switching");
        let stream = on_request(64).thread_states(true).start().unwrap();
        let switching = span("switching");
        (0..3000).for_each(|_| thread::sleep(Duration::from_micros(1)));
        pause(20);
        drop(switching);
        let trace = stopped();
        assert!(trace.millis_in("switching", "ringtrace.states_lost") >= 19);
        assert_eq!((stream.dropped(), trace.dropped()), (0, 0));
    });
}

#[test]
#[ignore = "needs perf events"]
fn a_thread_has_estimates_only_while_it_switches_all_the_time() {
    assert!(has_switch_records(), "this test needs perf events");
    isolated(|| {
        ringtrace::register_thread("switching");
        on_request(64).thread_states(true).start().unwrap();
        let is_estimated = || {
            let trace = flush();
            let latest = trace.states().find(|state| state["ph"] == "B");
            latest.is_some_and(|state| state["args"]["resolution_ns"].is_u64())
        };
        eventually("exact states", || !is_estimated());
        eventually("estimates", || {
            for _ in 0..20 {
                (0..500).for_each(|_| thread::sleep(Duration::from_micros(1)));
                ringtrace::flush_trace().unwrap();
            }
            is_estimated()
        });
        eventually("exact states again", || {
            pause(100);
            !is_estimated()
        });
    });
}

#[test]
fn states_that_a_failed_write_takes_are_marked_apart_from_drops() {
    isolated(|| {
        ringtrace::register_thread("napping");
        let stream = on_request(64).thread_states(true).start().unwrap();
        limit_file_size(fs::metadata(TRACE).unwrap().len());
        for _ in 0..5 {
            spin(2);
            pause(2);
            let _ = ringtrace::flush_trace();
        }
        limit_file_size(libc::RLIM_INFINITY);
        let trace = stopped();
        assert!(trace.only("ringtrace.states_lost")["args"]["count"].as_u64() > Some(0));
        assert_eq!((stream.dropped(), trace.dropped()), (0, 0));
    });
}

#[test]
fn many_threads_come_and_go_with_their_states_and_leave_nothing_behind() {
    isolated(|| {
        let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
        let buffers = || {
            fs::read_to_string("/proc/self/maps")
                .unwrap()
                .matches("[perf_event]")
                .count()
        };
        on_request(16).thread_states(true).start().unwrap();
        let before = (descriptors(), buffers());
        for _ in 0..2 {
            let (started, has_started) = channel();
            let threads: Vec<_> = (0..150)
                .map(|_| {
                    let ((go, may_go), started) = (channel::<()>(), started.clone());
                    let work = move || {
                        within("waits", || {
                            started.send(()).unwrap();
                            let _ = may_go.recv();
                        })
                    };
                    (go, thread::spawn(work))
                })
                .collect();
            assert_eq!(has_started.iter().take(150).count(), 150);
            ringtrace::flush_trace().unwrap();
            assert_eq!(descriptors(), before.0);
            assert!(buffers() <= before.1 + 128);
            for (go, thread) in threads {
                drop(go);
                thread.join().unwrap();
            }
            // The writer never sees this one alive.
            thread::spawn(|| within("brief", || spin(5)))
                .join()
                .unwrap();
            (0..2).for_each(|_| _ = ringtrace::flush_trace());
            assert_eq!((descriptors(), buffers()), before);
        }
        let trace = stopped();
        let mut running = BTreeMap::<_, u64>::new();
        for state in trace.states() {
            let nanos = nanos(&state["dur"]) * u64::from(state["name"] == "running");
            *running.entry(state["tid"].as_u64()).or_default() += nanos;
        }
        assert_eq!(running.len(), 302);
        for brief in trace.named("brief") {
            assert!(running[&trace.row_of(&brief["tid"]).as_u64()] > 4 * MS);
        }
    });
}

#[test]
fn a_stopped_process_gets_a_marker() {
    let program = program(|_| {
        let builder = Stream::builder(TRACE).flush_interval(Duration::from_millis(200));
        builder.thread_states(true).start().unwrap();
        let _waits = span("waits");
        // Once the first pass is over, the writer is asleep.
        ringtrace::flush_trace().unwrap();
        ready();
        while !fs::exists("go").unwrap() {
            pause(1);
        }
    });
    let child = program.start("");
    // SAFETY: the process is our child, and has not been waited for.
    let send = |signal| assert_eq!(unsafe { libc::kill(child.id().cast_signed(), signal) }, 0);
    send(libc::SIGSTOP);
    pause(800);
    fs::write(program.path("go"), "").unwrap();
    send(libc::SIGCONT);
    assert!(finish(child).status.success());
    let trace = program.trace(TRACE);
    let pauses = trace.named("ringtrace.paused").into_iter();
    assert!(pauses.map(|pause| nanos(&pause["dur"])).max() > Some(300 * MS));
}
