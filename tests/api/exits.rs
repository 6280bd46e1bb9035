//! The trace of a process that ends abruptly, with recording threads that are still alive.

#[cfg(unix)]
use std::os::unix::process::ExitStatusExt;
use std::sync::mpsc::channel;
use std::time::Duration;
use std::{fs, thread};

use ringtrace::*;

use crate::common::{Program, Trace, finish, linger, program, ready, text};
use crate::{TRACE, kills, on_request};

const WORKERS: u64 = 3;
const SPANS: u64 = 500;

#[cfg(unix)]
pub fn send(child: &std::process::Child, signal: i32) {
    // SAFETY: the process is our child, and has not been waited for.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
}

/// Starts a stream that only the process's end will write, and workers that record and stay in a span.
fn record_and_stay() {
    on_request(4096).start().unwrap();
    let (done, all_done) = channel::<()>();
    for _ in 0..WORKERS {
        let done = done.clone();
        thread::spawn(move || {
            (0..SPANS).for_each(|_| drop(span("work")));
            let _stuck = span("stuck");
            drop(done);
            linger();
        });
    }
    drop(done);
    all_done.recv().unwrap_err();
}

fn assert_whole(program: &Program, case: &str, also_open: usize) {
    let trace = program.trace(TRACE);
    assert_eq!(trace.named("work").len() as u64, WORKERS * SPANS, "{case}");
    let open = trace
        .events()
        .iter()
        .filter(|event| event["ph"] == "B")
        .count();
    assert_eq!(open, WORKERS as usize + also_open, "{case}");
    trace.assert_well_formed();
}

#[test]
fn a_normal_end_leaves_it_whole() {
    if std::env::var("TEST_CHILD_CASE").is_ok_and(|case| case == "return") {
        return record_and_stay();
    }
    let program = program(|case| {
        record_and_stay();
        let exit = || {
            let _exiting = span("exiting");
            std::process::exit(3)
        };
        match case {
            "exit" => exit(),
            "exit on a thread" => thread::spawn(exit).join().unwrap(),
            _ => panic!("the end"),
        }
    });
    for (case, code, open) in [
        ("return", 0, 0),
        ("exit", 3, 1),
        ("exit on a thread", 3, 1),
        ("panic", 101, 0),
    ] {
        assert_eq!(program.run(case).status.code(), Some(code), "{case}");
        assert_whole(&program, case, open);
    }
}

#[test]
#[cfg(all(unix, feature = "signals"))]
fn a_signal_leaves_it_whole_and_still_kills() {
    #[allow(unconditional_recursion, reason = "it is to overflow")]
    fn overflow(depth: u64) -> u64 {
        std::hint::black_box([depth; 64])[0] + overflow(depth + 1)
    }
    extern "C" fn cannot_unwind() {
        panic!("a panic that aborts");
    }
    let program = program(|case| {
        finalize_on_signals().unwrap();
        record_and_stay();
        let _dying = span("dying");
        ready();
        match case {
            "abort" => std::process::abort(),
            "panic" => cannot_unwind(),
            // SAFETY: none: it is to fault.
            "segv" => unsafe { std::ptr::without_provenance_mut::<u8>(8).write_volatile(1) },
            "overflow" => drop(overflow(0)),
            _ => linger(),
        }
    });
    for (case, signal, message) in [
        ("sent", libc::SIGINT, ""),
        ("sent", libc::SIGTERM, ""),
        ("sent", libc::SIGHUP, ""),
        ("abort", libc::SIGABRT, ""),
        ("panic", libc::SIGABRT, "a panic that aborts"),
        ("segv", libc::SIGSEGV, ""),
        ("overflow", libc::SIGABRT, "has overflowed its stack"),
    ] {
        let mut command = program.command(case);
        // SAFETY: the closure is async-signal-safe. A background job or `nohup` would pass these on ignored.
        unsafe {
            std::os::unix::process::CommandExt::pre_exec(&mut command, || {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                libc::signal(libc::SIGHUP, libc::SIG_DFL);
                Ok(())
            })
        };
        let child = crate::common::start(&mut command);
        if case == "sent" {
            send(&child, signal);
        }
        let output = finish(child);
        assert_eq!(output.status.signal(), Some(signal), "{case}");
        assert!(text(&output.stderr).contains(message), "{case}");
        assert_whole(&program, case, 1);
    }
}

#[test]
fn without_the_call_a_signal_leaves_the_last_pass() {
    let program = program(|_| {
        record_and_stay();
        flush_trace().unwrap();
        instant("never written");
        ready();
        linger();
    });
    let assert_last_pass = || {
        assert_whole(&program, "killed", 0);
        assert!(program.trace(TRACE).named("never written").is_empty());
    };
    let mut child = program.start("");
    child.kill().unwrap();
    let status = finish(child).status;
    assert!(!status.success());
    #[cfg(unix)]
    assert_eq!(status.signal(), Some(libc::SIGKILL));
    assert_last_pass();
    #[cfg(unix)]
    {
        let child = program.start("");
        send(&child, libc::SIGTERM);
        assert_eq!(finish(child).status.signal(), Some(libc::SIGTERM));
        assert_last_pass();
    }
}

#[test]
fn a_kill_at_any_moment_may_cut_the_end_but_never_garbles_it() {
    let program = program(|case| {
        Stream::builder(TRACE)
            .flush_interval(Duration::from_millis(1))
            .when_full(WhenFull::Wait)
            .start()
            .unwrap();
        ready();
        for n in 0_u64.. {
            // A trailer that is sometimes short, and sometimes longer than a page.
            let _batch = span!("batch", padding = "x".repeat(n as usize % 3 * 3000));
            (0..100).for_each(|k| drop(span!("work", n = n * 100 + k)));
            if case == "light" {
                crate::pause(1);
            }
        }
    });
    let mut rng = fastrand::Rng::with_seed(5);
    for load in ["light", "full"] {
        let mut strict = 0;
        for _ in 0..kills() {
            let mut child = program.start(load);
            thread::sleep(Duration::from_micros(rng.u64(..20_000)));
            child.kill().unwrap();
            child.wait().unwrap();
            let file = fs::read_to_string(program.path(TRACE)).unwrap();
            let trace = match serde_json::from_str::<serde_json::Value>(&file) {
                Ok(_) => {
                    strict += 1;
                    Trace::parse(file.as_bytes())
                }
                Err(error) => {
                    assert!(error.is_eof(), "garbled: {error}");
                    if let Some(keep) = std::env::var_os("TEST_KEEP_CUT") {
                        fs::write(
                            std::path::Path::new(&keep).join(format!("{load}-{}.json", child.id())),
                            &file,
                        )
                        .unwrap();
                    }
                    Trace::parse(format!("{}]", &file[..file.rfind(",\n").unwrap()]).as_bytes())
                }
            };
            let numbers = trace
                .named("work")
                .into_iter()
                .map(|work| work["args"]["n"].as_u64().unwrap());
            assert!(
                numbers
                    .zip(0..)
                    .all(|(number, expected)| number == expected)
            );
        }
        println!(
            "{load} load: {strict} of {} files were strict JSON, and the rest a prefix of one",
            kills()
        );
    }
}

#[test]
#[cfg(feature = "signals")]
fn an_end_during_a_restart_leaves_one_whole_trace() {
    let program = program(|case| {
        finalize_on_signals().unwrap();
        let start = || on_request(1024).black_box(case.ends_with("boxed")).start();
        start().unwrap();
        ready();
        if case.starts_with("exit") {
            thread::spawn(|| {
                crate::pause(2);
                std::process::exit(0)
            });
        }
        loop {
            crate::instants(100);
            start().unwrap();
        }
    });
    #[cfg(unix)]
    let mut rng = fastrand::Rng::with_seed(11);
    let cases = ["exit", "exit boxed", "signal", "signal boxed"];
    for case in cases.into_iter().take(if cfg!(unix) { 4 } else { 2 }) {
        for _ in 0..2 * kills() {
            let child = program.start(case);
            #[cfg(unix)]
            if case.starts_with("signal") {
                thread::sleep(Duration::from_micros(rng.u64(..3000)));
                send(&child, libc::SIGTERM);
            }
            let output = finish(child);
            assert_eq!(text(&output.stderr), "", "{case}");
            program.trace(TRACE).assert_well_formed();
            assert_eq!(crate::common::listing(program.path("")), [TRACE], "{case}");
        }
    }
}
