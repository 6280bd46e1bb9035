//! The ways in which a process ends on Windows, and its sharing rules. `exits.rs` has the ends that every system has.

use std::ffi::c_void;
use std::os::windows::process::CommandExt;
use std::process::Output;
use std::sync::atomic::{AtomicBool, Ordering};

use ringtrace::{Stream, span};

use crate::common::{Program, eventually, finish, linger, program, text};
use crate::*;

const STATUS_ACCESS_VIOLATION: u32 = 0xC000_0005;

#[link(name = "kernel32")]
unsafe extern "system" {
    safe fn GenerateConsoleCtrlEvent(event: u32, group: u32) -> i32;
    fn SetConsoleCtrlHandler(handler: *const c_void, add: i32) -> i32;
    fn SetUnhandledExceptionFilter(filter: extern "system" fn(*const c_void) -> i32)
    -> *mut c_void;
    fn GetModuleHandleA(name: *const u8) -> *mut c_void;
    fn GetProcAddress(
        module: *mut c_void,
        name: *const u8,
    ) -> Option<extern "system" fn(usize) -> u32>;
}

/// Leaves a span open, and one that has ended in a ring that no pass has read.
fn record() {
    record_to(on_request(1024));
}

fn record_to(stream: ringtrace::StreamBuilder) {
    ringtrace::profile::start();
    stream.start().unwrap();
    std::mem::forget(span("open"));
    drop(span("last"));
}

/// In a console of its own, so that its events reach no test.
fn run(program: &Program, case: &str) -> Output {
    const CREATE_NO_WINDOW: u32 = 0x0800_0000;
    finish(
        program
            .command(case)
            .creation_flags(CREATE_NO_WINDOW)
            .spawn()
            .unwrap(),
    )
}

#[track_caller]
fn assert_ends_whole(program: &Program, case: &str, code: u32) -> Output {
    let output = run(program, case);
    let said = text(&output.stderr);
    assert_eq!(
        output.status.code(),
        Some(code.cast_signed()),
        "{case}: {said}"
    );
    assert_eq!(
        program.trace(TRACE).outline(),
        ["X last", "B open"],
        "{case}: {said}"
    );
    output
}

fn press_ctrl_c() {
    // SAFETY: with no handler, it only undoes an ignoring that was inherited.
    unsafe { SetConsoleCtrlHandler(std::ptr::null(), 0) };
    assert_ne!(GenerateConsoleCtrlEvent(0, 0), 0);
}

#[test]
fn process_exit_finishes_the_trace_and_prints_the_table_while_the_writer_is_busy() {
    let program = program(|case| {
        record();
        if case == "busy" {
            Stream::builder("busy.json").start().unwrap();
            std::thread::spawn(|| (0..).for_each(|_: u64| drop(span("busy"))));
            pause(100);
        }
        std::process::exit(3);
    });
    assert!(text(&assert_ends_whole(&program, "idle", 3).stderr).contains("last"));
    for _ in 0..3 {
        assert_ends_whole(&program, "busy", 3);
        program.trace("busy.json").assert_well_formed();
    }
}

#[test]
fn ctrl_c_and_the_closing_of_the_console_finish_the_trace() {
    let program = program(|case| {
        if !case.ends_with("untraced") {
            ringtrace::finalize_on_signals().unwrap();
            record();
        }
        if case.starts_with("ctrl-c") {
            press_ctrl_c();
        } else {
            // A console that closes runs this on a new thread, and ends the process when it returns.
            // SAFETY: both names end in a NUL, and the function takes the event's number.
            let deliver = unsafe {
                GetProcAddress(
                    GetModuleHandleA(c"kernelbase".as_ptr().cast()),
                    c"CtrlRoutine".as_ptr().cast(),
                )
            };
            std::thread::spawn(move || deliver.unwrap()(2));
        }
        linger();
    });
    for case in ["ctrl-c", "close"] {
        let code = run(&program, &format!("{case} untraced"))
            .status
            .code()
            .unwrap()
            .cast_unsigned();
        assert!(text(&assert_ends_whole(&program, case, code).stderr).contains("last"));
    }
}

#[test]
fn the_applications_own_ctrl_c_handler_stays_in_charge() {
    static PRESSED: AtomicBool = AtomicBool::new(false);
    extern "system" fn handler(_: u32) -> i32 {
        PRESSED.store(true, Ordering::SeqCst);
        1
    }
    let program = program(|case| {
        if case.ends_with("after") {
            ringtrace::finalize_on_signals().unwrap();
        }
        if case.starts_with("ctrlc") {
            ctrlc::set_handler(|| _ = handler(0)).unwrap();
        } else {
            // SAFETY: it has the required signature.
            unsafe { SetConsoleCtrlHandler(handler as _, 1) };
        }
        ringtrace::finalize_on_signals().unwrap();
        record();
        press_ctrl_c();
        eventually("the handler runs", || PRESSED.load(Ordering::SeqCst));
        println!("goes on: {}", ringtrace::is_enabled());
    });
    for case in ["ctrlc before", "ctrlc after", "own after", "own before"] {
        let printed = text(&assert_ends_whole(&program, case, 0).stdout);
        assert!(
            printed.contains(&format!("goes on: {}", case != "own before")),
            "{case}"
        );
    }
}

#[test]
fn the_first_exit_decides_the_code_and_needs_no_lock_of_stderr() {
    let program = program(|_| {
        let (tell, told) = std::sync::mpsc::channel();
        /// Has the second exit come while the first is in its hook.
        struct Slow(std::sync::mpsc::Sender<()>);
        impl std::io::Write for Slow {
            fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
                if text(bytes).contains("last") {
                    self.0.send(()).unwrap();
                    pause(200);
                }
                Ok(bytes.len())
            }
            fn flush(&mut self) -> std::io::Result<()> {
                Ok(())
            }
        }
        record_to(on_request(1024).also(Stream::to_writer(Slow(tell))));
        let _held = std::io::stderr().lock();
        std::thread::spawn(|| std::process::exit(3));
        told.recv().unwrap();
        std::process::exit(4);
    });
    assert!(text(&assert_ends_whole(&program, "", 3).stderr).contains("last"));
}

#[test]
fn a_segment_that_a_reader_holds_is_deleted_later_and_a_device_is_refused() {
    use std::os::windows::fs::OpenOptionsExt;

    const SHARE_READ_AND_WRITE: u32 = 3;
    crate::common::isolated(|| {
        for device in ["NUL", r"\\.\pipe\ringtrace-test"] {
            let error = Stream::builder(device).start().unwrap_err().to_string();
            assert!(error.contains("Stream::to_writer"), "{error}");
        }
        let stream = on_request(1024).rotate(1024, 2).start().unwrap();
        let first = std::path::Path::new("trace.000001.json");
        let mut options = std::fs::File::options();
        let mut reader = options
            .read(true)
            .share_mode(SHARE_READ_AND_WRITE)
            .open(first)
            .ok();
        for is_held in [true, false] {
            instants(100);
            let _ = ringtrace::flush_trace();
            assert_eq!(
                (first.exists(), reader.take().is_some()),
                (is_held, is_held)
            );
        }
        assert_eq!(
            (stream.written(), crate::common::listing(".").len()),
            (200, 2)
        );
    });
}

#[test]
fn an_access_violation_finishes_the_trace_and_still_reaches_the_applications_filter() {
    extern "system" fn filter(_: *const c_void) -> i32 {
        eprintln!("the application's filter");
        // EXCEPTION_EXECUTE_HANDLER, which ends the process with the exception's code.
        1
    }
    let program = program(|case| {
        if case == "filter" {
            // SAFETY: it has the required signature.
            unsafe { SetUnhandledExceptionFilter(filter) };
        }
        ringtrace::finalize_on_signals().unwrap();
        record();
        // SAFETY: none; the fault is the point.
        unsafe { std::ptr::without_provenance_mut::<u64>(8).write_volatile(1) };
    });
    assert_ends_whole(&program, "alone", STATUS_ACCESS_VIOLATION);
    assert!(
        text(&assert_ends_whole(&program, "filter", STATUS_ACCESS_VIOLATION).stderr)
            .contains("the application's filter")
    );
}

#[test]
fn others_can_read_a_live_trace_and_do_nothing_else_to_it() {
    crate::common::isolated(|| {
        on_request(64).start().unwrap();
        std::fs::write("other", "something else").unwrap();
        let reader = std::fs::File::open(TRACE).unwrap();
        instants(1);
        assert_eq!(crate::common::flush().count(), 1);
        std::fs::write(TRACE, "").unwrap_err();
        std::fs::remove_file(TRACE).unwrap_err();
        std::fs::rename(TRACE, "moved").unwrap_err();
        std::fs::rename("other", TRACE).unwrap_err();
        instants(1);
        assert_eq!(stopped().count(), 2);
        drop(reader);
        std::fs::remove_file(TRACE).unwrap();
    });
}
