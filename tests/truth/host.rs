//! Tracing does not harm the program.

use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;

use crate::*;

const SIDE_FILE: &str = "t.json.blackbox";
const OWN_STATUS: i32 = 42;

fn install_own_handler() {
    extern "C" fn handler(_: i32) {
        // SAFETY: it ends the process.
        unsafe { libc::_exit(OWN_STATUS) }
    }
    // SAFETY: the handler is async-signal-safe.
    unsafe { libc::signal(libc::SIGBUS, handler as *const () as usize) };
}

#[test]
fn a_truncated_black_box_costs_only_counted_events() {
    let program = program(|case| {
        if case == "finalize before" {
            ringtrace::finalize_on_signals().unwrap();
        }
        let stream = Stream::builder("t.json")
            .black_box(true)
            .flush_interval(Duration::MAX);
        let stream = stream.start().unwrap();
        match case {
            "finalize after" => ringtrace::finalize_on_signals().unwrap(),
            "own handler" => install_own_handler(),
            // SAFETY: the handler that was there is put back.
            "restored" => unsafe {
                libc::signal(libc::SIGBUS, libc::signal(libc::SIGBUS, libc::SIG_IGN));
            },
            // SAFETY: zeroes are a valid set, which is filled before it is used.
            "all blocked" => unsafe {
                let mut all = std::mem::zeroed();
                libc::sigfillset(&mut all);
                libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
            },
            _ => {}
        }
        let record = |name| (0..1000).for_each(|_| ringtrace::instant(name));
        let early = ringtrace::span("early");
        record("before");
        ringtrace::flush_trace().unwrap();
        record("unread");
        drop(early);
        let side_file = fs::File::options().write(true).open(SIDE_FILE).unwrap();
        side_file.set_len(0).unwrap();
        record("after");
        drop(ringtrace::span("late"));
        ringtrace::flush_trace().unwrap();
        thread::spawn(move || record("after")).join().unwrap();
        ringtrace::stop_streaming().unwrap();
        tell(json!([stream.written(), stream.dropped()]));
        Stream::builder("next.json")
            .black_box(true)
            .start()
            .unwrap();
    });
    for case in [
        "",
        "finalize before",
        "finalize after",
        "own handler",
        "restored",
        "all blocked",
    ] {
        let counters = Machine::Plain.run(&program, case);
        let trace = program.trace("t.json");
        let count = |name| trace.named(name).len();
        assert_eq!(
            ["before", "after", "late", "early"].map(count),
            [1000, 2000, 1, 0],
            "{case}"
        );
        assert_eq!(
            (&counters, trace.dropped()),
            (&json!([3001, 1001]), 1001),
            "{case}"
        );
        assert!(!program.path(SIDE_FILE).exists());
    }
}

#[test]
fn a_bus_error_that_is_not_ours_reaches_the_program() {
    let program = program(|case| {
        let (handler, cause) = case.split_once(' ').unwrap();
        match handler {
            "before" => install_own_handler(),
            // SAFETY: the default needs nothing. It takes the place of Rust's own handler.
            "none" => _ = unsafe { libc::signal(libc::SIGBUS, libc::SIG_DFL) },
            "finalize" => ringtrace::finalize_on_signals().unwrap(),
            _ => {}
        }
        Stream::builder("t.json").black_box(true).start().unwrap();
        if handler == "after" {
            install_own_handler();
        }
        ringtrace::flush_trace().unwrap();
        let empty = tempfile::tempfile().unwrap();
        // SAFETY: the read is of a mapped page that has no place in its file, and is meant to fault.
        unsafe {
            let null = std::ptr::null_mut();
            let page = libc::mmap(
                null,
                1,
                libc::PROT_READ,
                libc::MAP_SHARED,
                empty.as_raw_fd(),
                0,
            );
            match cause {
                "fault" => _ = page.cast::<u8>().read_volatile(),
                _ => _ = libc::raise(libc::SIGBUS),
            }
        }
    });
    for handler in ["before", "after", "none", "finalize"] {
        for cause in ["fault", "sent"] {
            let status = program.run(&format!("{handler} {cause}")).status;
            match handler {
                "before" | "after" => {
                    assert_eq!(status.code(), Some(OWN_STATUS), "{handler} {cause}")
                }
                _ => assert_eq!(status.signal(), Some(libc::SIGBUS), "{handler} {cause}"),
            }
            let _ = fs::remove_file(program.path(SIDE_FILE));
        }
    }
}

#[test]
fn a_new_thread_does_not_hide_that_the_black_box_was_truncated() {
    let program = program(|_| {
        let stream = Stream::builder("t.json").flush_interval(Duration::MAX);
        stream.black_box(true).start().unwrap();
        ringtrace::instant("first");
        ringtrace::flush_trace().unwrap();
        fs::write(SIDE_FILE, "").unwrap();
        thread::spawn(|| ringtrace::instant("second"))
            .join()
            .unwrap();
        let _ = ringtrace::flush_trace();
        assert!(!fs::exists(SIDE_FILE).unwrap());
    });
    Machine::Plain.run(&program, "");
    assert_eq!(program.trace("t.json").named("second").len(), 1);
}

#[test]
fn a_bus_error_that_is_sent_still_ends_a_program_without_a_handler() {
    let program = program(|_| {
        // SAFETY: it is the default action.
        unsafe { libc::signal(libc::SIGBUS, libc::SIG_DFL) };
        Stream::builder("t.json").black_box(true).start().unwrap();
        ringtrace::finalize_on_signals().unwrap();
        ringtrace::flush_trace().unwrap();
        // SAFETY: it has no preconditions.
        unsafe { libc::raise(libc::SIGBUS) };
    });
    let output = finish(program.command("").spawn().unwrap());
    assert_eq!(output.status.signal(), Some(libc::SIGBUS));
}
