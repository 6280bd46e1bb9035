//! `top` and `capture`.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;

use tokio::time::sleep;

use crate::*;

/// A program that listens in its own folder, and is killed when this is dropped.
pub struct Listening(pub Child);

impl Listening {
    pub fn start(program: &Program, case: &str) -> Self {
        let mut command = program.command(case);
        Self(common::start(
            command.env("XDG_RUNTIME_DIR", program.path("")),
        ))
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The first of `top`'s refreshes for which `holds` does.
pub fn refresh(program: &Program, target: &str, holds: impl Fn(&str) -> bool) -> String {
    let mut top = Listening(
        command(program, &format!("top {target} -n 60"))
            .spawn()
            .unwrap(),
    );
    let mut tables = String::new();
    for line in BufReader::new(top.0.stdout.take().unwrap()).lines() {
        let line = line.unwrap();
        if line.contains("spans/s") {
            if !tables.is_empty() && holds(&tables) {
                return tables;
            }
            tables.clear();
        }
        tables += &(line + "\n");
    }
    panic!("never: {tables}");
}

pub fn tick_for_ever() -> ! {
    common::ready();
    (0..100_000).for_each(|_| drop((ringtrace::span("tick"), thread::sleep(MS))));
    std::process::exit(1)
}

#[test]
fn top_says_that_it_cannot_know_what_began_before_it() {
    let program = program(|case| {
        if case == "streams" {
            Stream::builder("t.json").start().unwrap();
        }
        ringtrace::listen().unwrap();
        let _stuck = ringtrace::span("stuck");
        common::ready();
        common::linger();
    });
    let hung = Listening::start(&program, "");
    let tables = refresh(&program, &hung.0.id().to_string(), |_| true);
    assert!(tables.contains("before top connected is unknown") && !tables.contains("0 open"));
    let hung = Listening::start(&program, "streams");
    let tables = refresh(&program, &hung.0.id().to_string(), |it| {
        it.contains("stuck")
    });
    assert!(
        tables.contains(" 1 open") && !tables.contains("unknown"),
        "{tables}"
    );
}

#[test]
fn top_has_a_request_once_with_its_latency_and_arguments_and_a_reused_span_by_its_entries() {
    let service = program(|case| {
        install_layer();
        if case != "socket" {
            Stream::builder(case).start().unwrap();
        }
        ringtrace::listen().unwrap();
        common::ready();
        eventually("recording", ringtrace::is_enabled);
        let runtime = runtime();
        runtime.spawn(async {
            for id in 0.. {
                let work = async move {
                    sleep(50 * MS).await;
                    // It hangs inside a poll.
                    if id == 3 {
                        common::linger();
                    }
                };
                tokio::spawn(work.instrument(info_span!("request", id, route = "/items")));
                sleep(10 * MS).await;
            }
        });
        let system = info_span!("system");
        (0..100_000).for_each(|_| thread::sleep(system.in_scope(|| MS)));
    });
    for case in ["socket", "t.json", "t.pftrace"] {
        let running = Listening::start(&service, case);
        let target = if case == "socket" {
            running.0.id().to_string()
        } else {
            case.into()
        };
        let tables = refresh(&service, &target, |tables| {
            let has_row = |name| tables.lines().any(|line| line.ends_with(name));
            has_row("  request") && has_row("  system") && tables.contains("id=3 ")
        });
        let lines = |part| Vec::from_iter(tables.lines().filter(|line| line.contains(part)));
        assert_eq!(
            [
                lines("request id=3 route=/items, on").len(),
                lines("id=3 ").len()
            ],
            [1, 1]
        );
        let p50 = |name: &str| {
            let row = tables.lines().find(|line| line.ends_with(name)).unwrap();
            ringtrace::__private::parse_duration(row.split_whitespace().nth(2).unwrap()).unwrap()
        };
        assert!(
            p50("  request") >= 49 * MS && p50("  system") < MS,
            "{tables}"
        );
        assert!(!tables.contains('['), "{tables}");
    }
}

#[test]
fn capture_keeps_its_trace_when_it_is_told_to_end() {
    let program = program(|_| {
        ringtrace::listen().unwrap();
        tick_for_ever();
    });
    let running = Listening::start(&program, "");
    for (number, name) in [(libc::SIGTERM, "term.json"), (libc::SIGHUP, "hup.json")] {
        let mut command = command(&program, &format!("capture {} -o {name}", running.0.id()));
        // SAFETY: the closure makes only a system call.
        unsafe { command.pre_exec(|| Ok(_ = libc::signal(libc::SIGHUP, libc::SIG_DFL))) };
        let mut capture = command.spawn().unwrap();
        let mut said = BufReader::new(capture.stderr.take().unwrap()).lines();
        assert!(said.any(|line| line.unwrap().contains("until Ctrl-C")));
        // Its terminal is gone, and the signal comes several times.
        drop(said);
        thread::sleep(300 * MS);
        for _ in 0..3 {
            signal(&capture, number);
            thread::sleep(MS);
        }
        assert!(finish(capture).status.success());
        let trace = program.trace(name);
        assert!(!trace.named("tick").is_empty() && trace.named("ringtrace.dump").len() == 1);
    }
}

#[test]
fn a_socket_comes_back_after_a_cleaner_and_a_long_temporary_folder_is_passed_over() {
    let program = program(|_| {
        ringtrace::listen().unwrap();
        tick_for_ever();
    });
    let running = Listening::start(&program, "");
    let socket = program.path(&format!("ringtrace/{}.sock", running.0.id()));
    for _ in 0..2 {
        fs::remove_dir_all(program.path("ringtrace")).unwrap();
        eventually("a new socket", || socket.exists());
        ringtrace(&program, &format!("capture {} --for 1ms", running.0.id()));
    }

    let long = program.path(&"long".repeat(30));
    fs::create_dir(&long).unwrap();
    let set_up = |mut command: Command| {
        command.env_remove("XDG_RUNTIME_DIR").env("TMPDIR", &long);
        command
    };
    let running = Listening(common::start(&mut set_up(program.command(""))));
    let capture = command(&program, &format!("capture {} --for 1ms", running.0.id()));
    assert!(finish(set_up(capture).spawn().unwrap()).status.success());
    for folder in ringtrace::__private::socket::candidates() {
        let _ = fs::remove_file(folder.join(format!("{}.sock", running.0.id())));
    }
}
