//! What must be true of each program's end.

use std::ffi::c_int;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};

use libc::{SIGABRT, SIGBUS, SIGHUP, SIGILL, SIGINT, SIGSEGV, SIGTERM};

use crate::profiled::{self, Named, Outcome, await_ready, finish, named, row, rows, run};

pub const ALL: &[Named] = named![
    a_request_to_end_gets_a_report_and_the_same_death,
    a_crash_gets_a_report_and_the_same_death,
    no_handler_is_installed_unasked,
    an_ignored_signal_stays_ignored,
    the_applications_handler_keeps_its_graceful_shutdown,
    a_fault_that_an_earlier_handler_repairs_ends_nothing,
    a_fault_passed_on_by_a_later_handler_is_still_fatal,
    a_forked_child_has_a_profile_and_signals_of_its_own,
    two_copies_of_the_library_both_finalize,
    a_handler_with_our_mask_is_not_taken_for_another_copy,
    a_hook_that_hangs_stops_neither_the_other_nor_the_death,
    another_threads_end_does_not_cut_the_hooks_short,
    a_closed_pipe_does_not_change_the_exit_status,
    an_instrumented_signal_handler_leaves_the_counts_exact,
];

/// With the signals at their defaults, however the tests were started, and no core file.
fn program(name: &str) -> Command {
    let mut command = profiled::program(name);
    let none = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: both calls are async-signal-safe, and the limit is valid for reads.
    unsafe {
        command.pre_exec(move || {
            for signal in [SIGINT, SIGTERM, SIGHUP] {
                libc::signal(signal, libc::SIG_DFL);
            }
            libc::setrlimit(libc::RLIMIT_CORE, &none);
            Ok(())
        })
    };
    command
}

fn send(child: &Child, signal: c_int) {
    // SAFETY: the process is this test's child, and has not been waited for.
    assert_eq!(unsafe { libc::kill(child.id().cast_signed(), signal) }, 0);
}

fn signalled(command: &mut Command, signals: &[c_int]) -> Outcome {
    let mut child = command.spawn().unwrap();
    await_ready(&mut child);
    signals.iter().for_each(|&signal| send(&child, signal));
    finish(child)
}

#[track_caller]
fn assert_reported(outcome: &Outcome, signal: c_int) {
    assert_eq!(outcome.status.signal(), Some(signal), "{outcome:?}");
    for name in ["doomed", "worker"] {
        let row = row(&outcome.stderr, name);
        assert!(row.calls == 1 && row.total >= 19.0, "{outcome:?}");
    }
}

#[track_caller]
fn assert_graceful(outcome: &Outcome) {
    assert!(outcome.status.success(), "{outcome:?}");
    assert_eq!(row(&outcome.stderr, "worker").calls, 1);
    assert_eq!(row(&outcome.stderr, "shutdown").calls, 1);
}

fn a_request_to_end_gets_a_report_and_the_same_death() {
    for signal in [SIGINT, SIGTERM, SIGHUP, SIGABRT, SIGSEGV] {
        assert_reported(&signalled(&mut program("armed"), &[signal]), signal);
    }
    assert_reported(&signalled(&mut program("armed"), &[SIGINT; 3]), SIGINT);
}

fn a_crash_gets_a_report_and_the_same_death() {
    for (how, signal, message) in [
        ("abort", SIGABRT, ""),
        ("panic that aborts", SIGABRT, "the last words"),
        ("segfault", SIGSEGV, ""),
        ("segfault with the locks", SIGSEGV, ""),
        ("bus error", SIGBUS, ""),
        ("illegal instruction", SIGILL, ""),
        ("overflow", SIGABRT, "has overflowed its stack"),
        ("overflow on a thread", SIGABRT, "has overflowed its stack"),
    ] {
        let outcome = run(program("armed").arg(how));
        assert_reported(&outcome, signal);
        assert!(outcome.stderr.contains(message), "{outcome:?}");
    }
}

fn no_handler_is_installed_unasked() {
    let outcome = signalled(&mut program("unarmed"), &[SIGTERM]);
    assert_eq!(
        (outcome.status.signal(), &*outcome.stderr),
        (Some(SIGTERM), "")
    );
}

fn an_ignored_signal_stays_ignored() {
    let mut command = program("armed");
    // SAFETY: `signal` is async-signal-safe. This is what `nohup` does.
    unsafe {
        command.pre_exec(|| {
            libc::signal(SIGHUP, libc::SIG_IGN);
            Ok(())
        })
    };
    assert_reported(&signalled(&mut command, &[SIGHUP, SIGTERM]), SIGTERM);
}

fn the_applications_handler_keeps_its_graceful_shutdown() {
    for library in ["ctrlc", "signal-hook", "tokio"] {
        for order in ["before", "after"] {
            let how = format!("{library} {order}");
            assert_graceful(&signalled(program("graceful").arg(how), &[SIGINT]));
        }
    }
}

fn a_fault_that_an_earlier_handler_repairs_ends_nothing() {
    assert_graceful(&run(&mut program("recovering")));
}

fn a_fault_passed_on_by_a_later_handler_is_still_fatal() {
    assert_reported(&run(program("chained").arg("segfault")), SIGSEGV);
    let outcome = run(program("chained").arg("overflow"));
    assert_reported(&outcome, SIGABRT);
    assert!(outcome.stderr.contains("has overflowed its stack"));
}

fn a_forked_child_has_a_profile_and_signals_of_its_own() {
    for (how, signal, reports) in [
        ("exit", None, true),
        ("again", Some(SIGTERM), true),
        ("unprepared", Some(SIGTERM), false),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let read = |name: &str| std::fs::read_to_string(folder.path().join(name));
        let outcome = run(program("forking")
            .arg(how)
            .env("PROFILE_FILE", "table.txt")
            .current_dir(&folder));
        assert!(outcome.status.success(), "{outcome:?}");
        let (child, status) = outcome.stdout.trim().split_once(' ').unwrap();
        assert_eq!(
            ExitStatus::from_raw(status.parse().unwrap()).signal(),
            signal
        );

        let table = read("table.txt").unwrap();
        assert_eq!((rows(&table).len(), row(&table, "shutdown").calls), (3, 1));
        let table = read(&format!("table.{child}.txt"));
        assert_eq!(table.is_ok(), reports, "{how}");
        if let Ok(table) = table {
            assert_eq!((rows(&table).len(), row(&table, "child").calls), (1, 1));
        }
    }
}

fn in_both_orders(name: &str, check: impl Fn(&dyn Fn() -> Command)) {
    for order in ["FORWARD", "REVERSED"] {
        check(&|| {
            let mut command = program(name);
            command.env(order, "1");
            command
        });
    }
}

fn two_copies_of_the_library_both_finalize() {
    in_both_orders("two_copies", |program| {
        for (outcome, signal) in [
            (signalled(&mut program(), &[SIGINT]), SIGINT),
            (run(program().arg("abort")), SIGABRT),
            (run(program().arg("segfault")), SIGSEGV),
            (run(program().arg("overflow")), SIGABRT),
        ] {
            assert_reported(&outcome, signal);
            let runs = outcome.stderr.matches("second copy: Signal(").count();
            assert_eq!(runs, 1, "{outcome:?}");
        }
    });
}

fn a_handler_with_our_mask_is_not_taken_for_another_copy() {
    let outcome = signalled(&mut program("borrowed_mask"), &[SIGTERM]);
    assert_reported(&outcome, SIGTERM);
    let said = &outcome.stderr;
    assert!(
        said.contains("second copy") && !said.contains("no signal"),
        "{outcome:?}"
    );
}

fn a_hook_that_hangs_stops_neither_the_other_nor_the_death() {
    in_both_orders("hanging_hook", |program| {
        let outcome = signalled(&mut program(), &[SIGTERM]);
        assert_eq!(outcome.status.signal(), Some(SIGTERM));
        assert_eq!(outcome.stderr, "ringtrace: not starved\n");
    });
}

fn another_threads_end_does_not_cut_the_hooks_short() {
    for how in ["return", "segfault"] {
        let outcome = run(program("returning").arg(how));
        assert_eq!(outcome.status.signal(), Some(SIGSEGV));
        assert_eq!(outcome.stderr, "ringtrace: finished\n");
    }
}

fn a_closed_pipe_does_not_change_the_exit_status() {
    let mut child = program("broken_pipe")
        .env("PROFILE_FILE", "-")
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    // Another test's child may hold the pipe for a moment, between its fork and its exec.
    profiled::sleep_ms(100);
    drop(child.stdin.take());
    let outcome = finish(child);
    assert!(outcome.status.success(), "{outcome:?}");
    assert!(
        outcome
            .stderr
            .contains("cannot write the profile to stdout")
    );
    assert_eq!(row(&outcome.stderr, "worker").calls, 1);
}

fn an_instrumented_signal_handler_leaves_the_counts_exact() {
    let outcome = run(&mut program("interrupted"));
    let calls: u64 = outcome.stdout.trim().parse().unwrap();
    let [outer, inner, tick] = ["outer", "inner", "tick"].map(|name| row(&outcome.stderr, name));
    assert_eq!([outer.calls, inner.calls], [calls, calls]);
    assert!(tick.calls > 0 && inner.total <= outer.total && outer.total < 60_000.0);
}
