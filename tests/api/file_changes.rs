//! Others truncate, remove or close the file that a stream is writing. Windows lets nobody do that.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use ringtrace::*;

use crate::common::{Trace, eventually, isolated, listing, perfetto, program, text};
use crate::fork::{assert_succeeds, fork};
use crate::{TRACE, instants, on_request, pause, stopped};

const SEGMENT: &str = "trace.000001.json";

fn change(how: &str, path: &str) {
    match how {
        "truncate" => drop(File::create(path).unwrap()),
        "append" => writeln!(OpenOptions::new().append(true).open(path).unwrap(), "x").unwrap(),
        "remove" => fs::remove_file(path).unwrap(),
        _ => {
            fs::write("other", "something else").unwrap();
            fs::rename("other", path).unwrap();
        }
    }
}

#[test]
fn a_changed_file_begins_again_with_names_and_open_spans_and_one_message() {
    let program = program(|case| {
        let (how, kind) = case.split_once(' ').unwrap();
        let (builder, path) = match kind {
            "rotating" => (on_request(64).rotate(1 << 20, 2), SEGMENT),
            _ => (on_request(64).black_box(kind == "boxed"), TRACE),
        };
        let stream = builder.start().unwrap();
        let _open = span("open");
        for _ in 0..2 {
            instant("before");
            flush_trace().unwrap();
            change(how, path);
            instant("after");
            assert_eq!(flush_trace().unwrap(), 1);
            let trace = Trace::read(path);
            assert_eq!(trace.outline(), ["i after", "B open"]);
            trace.assert_well_formed();
        }
        assert_eq!((stream.written(), stream.dropped()), (4, 0));
        assert!(stream.error().is_none());
        stop_streaming().unwrap();
        assert_eq!(listing("."), [path]);
        fs::remove_file(path).unwrap();
    });
    for (how, cause) in [
        ("truncate", "was truncated"),
        ("append", "or written to by something else"),
        ("remove", "was removed"),
        ("replace", "or replaced"),
    ] {
        for kind in ["plain", "boxed", "rotating"] {
            let output = program.run(&format!("{how} {kind}"));
            let said = text(&output.stderr);
            assert!(output.status.success(), "{how} {kind}: {said}");
            assert!(said.contains(cause) && said.lines().count() == 1, "{said}");
        }
    }
}

#[test]
fn a_removed_black_box_is_mentioned_and_stops_nothing() {
    let program = program(|_| {
        on_request(4).black_box(true).start().unwrap();
        change("remove", "trace.json.blackbox");
        for _ in 0..3 {
            instants(4);
            assert_eq!(flush_trace().unwrap(), 4);
        }
    });
    let output = program.run("");
    let said = text(&output.stderr);
    assert!(
        output.status.success() && said.lines().count() == 1,
        "{said}"
    );
    assert!(said.ends_with("the trace goes on without a black box\n"));
}

#[test]
#[ignore = "needs tools/viewers"]
fn perfetto_loads_a_pftrace_that_was_truncated() {
    isolated(|| {
        Stream::builder("t.pftrace").start().unwrap();
        let _open = span("open");
        drop(span("step"));
        flush_trace().unwrap();
        change("truncate", "t.pftrace");
        flush_trace().unwrap();
        drop(span("step"));
        stop_streaming().unwrap();
        let query = "select group_concat(name) from (select name from slice order by ts)";
        let [rows] = perfetto("t.pftrace", [query]);
        assert!(rows.to_string().contains(r#""open,step""#), "{rows}");
    });
}

#[test]
fn a_busy_file_is_a_whole_trace_after_each_truncation() {
    isolated(|| {
        let stream = Stream::builder(TRACE).capacity(256);
        let stream = stream.when_full(WhenFull::Wait).start().unwrap();
        let mut attempted = 0;
        for _ in 0..100 {
            let done = AtomicBool::new(false);
            thread::scope(|scope| {
                scope.spawn(|| {
                    pause(1);
                    change("truncate", TRACE);
                    done.store(true, Ordering::Relaxed);
                });
                while !done.load(Ordering::Relaxed) {
                    drop(span("work"));
                    attempted += 1;
                }
            });
            // The first reports the events that were caught on their way to the old file.
            flush_trace().or_else(|_| flush_trace()).unwrap();
            Trace::read(TRACE).assert_well_formed();
        }
        assert_eq!(stream.written() + stream.dropped(), attempted);
    });
}

#[test]
fn a_renamed_file_goes_on_and_an_idle_stream_does_not_bring_back_its_folder() {
    isolated(|| {
        Stream::builder("logs/a.json").start().unwrap();
        instants(1);
        flush_trace().unwrap();
        fs::rename("logs/a.json", "logs/b.json").unwrap();
        instants(1);
        flush_trace().unwrap();
        assert_eq!(Trace::read("logs/b.json").count(), 2);
        fs::remove_dir_all("logs").unwrap();
        stop_streaming().unwrap();
        assert!(listing(".").is_empty());

        Stream::builder("logs/a.json").start().unwrap();
        fs::remove_dir_all("logs").unwrap();
        instants(1);
        stop_streaming().unwrap();
        assert_eq!(Trace::read("logs/a.json").count(), 1);
    });
}

fn close_from(first: i32) {
    // SAFETY: the test uses none of them again. The library's are what this is about.
    (first..256).for_each(|descriptor| _ = unsafe { libc::close(descriptor) });
}

/// Closes all but the standard descriptors, and opens files that take their numbers.
fn daemonize() -> Vec<File> {
    close_from(3);
    let own = |index| {
        let mut file = File::create(format!("own-{index}")).unwrap();
        file.write_all(b"mine").unwrap();
        file
    };
    (0..16).map(own).collect()
}

fn assert_untouched(files: &[File]) {
    for (index, file) in files.iter().enumerate() {
        assert_eq!(file.metadata().expect("still open").len(), 4);
        assert_eq!(fs::read(format!("own-{index}")).unwrap(), b"mine");
    }
}

#[test]
fn a_daemons_own_files_are_neither_written_nor_closed_and_its_trace_goes_on() {
    isolated(|| {
        for black_box in [false, true] {
            let stream = on_request(64).black_box(black_box).start().unwrap();
            instant("before");
            flush_trace().unwrap();
            let files = daemonize();
            assert_succeeds(fork(|| assert_untouched(&files)));
            thread::spawn(|| instant("after")).join().unwrap();
            assert_eq!(flush_trace().unwrap(), 1);
            assert!(stream.error().is_none(), "{stream:?}");
            assert_eq!(stopped().outline(), ["i before", "i after"]);
            assert_untouched(&files);
        }
    });
}

#[test]
fn a_descriptor_that_the_program_has_opened_on_the_trace_itself_is_its_own() {
    isolated(|| {
        on_request(64).start().unwrap();
        close_from(3);
        let readers: Vec<_> = (0..8).map(|_| File::open(TRACE).unwrap()).collect();
        instants(1);
        assert_eq!(stopped().count(), 1);
        assert!(readers.iter().all(|file| file.metadata().is_ok()));
    });
}

#[test]
fn a_reopened_trace_does_not_become_a_closed_standard_stream() {
    let program = program(|_| {
        on_request(64).start().unwrap();
        close_from(0);
        instants(1);
        flush_trace().unwrap();
        for descriptor in 0..3 {
            // SAFETY: the text is valid for reads.
            let written = unsafe { libc::write(descriptor, c"x".as_ptr().cast(), 1) };
            assert_eq!(written, -1);
        }
    });
    assert!(program.run("").status.success());
    assert_eq!(program.trace(TRACE).count(), 1);
}

#[test]
fn a_file_that_takes_the_number_of_stderr_gets_no_message() {
    let program = program(|_| {
        on_request(64).start().unwrap();
        close_from(0);
        let files = daemonize();
        instants(1);
        flush_trace().unwrap();
        assert_untouched(&files);
    });
    assert!(program.run("").status.success());
}

#[test]
fn closing_descriptors_in_the_middle_of_a_write_keeps_what_was_written() {
    isolated(|| {
        let stream = Stream::builder(TRACE).capacity(256);
        let stream = stream.when_full(WhenFull::Wait).start().unwrap();
        let _open = span("open");
        for _ in 0..300 {
            instants(200);
            close_from(3);
        }
        let _ = flush_trace();
        assert_eq!(stopped().count(), stream.written());
        assert_eq!(stream.written() + stream.dropped(), 60_000);
    });
}

#[test]
#[cfg(feature = "signals")]
fn a_signal_still_finishes_a_daemons_trace() {
    let program = program(|_| {
        on_request(64).start().unwrap();
        finalize_on_signals().unwrap();
        let _files = daemonize();
        instants(1);
        // SAFETY: always safe.
        unsafe { libc::raise(libc::SIGTERM) };
    });
    assert_eq!(program.run("").status.signal(), Some(libc::SIGTERM));
    assert_eq!(program.trace(TRACE).count(), 1);
    for index in 0..16 {
        assert_eq!(
            fs::read(program.path(&format!("own-{index}"))).unwrap(),
            b"mine"
        );
    }
}

#[test]
fn a_closed_pipe_fails_the_stream_and_harms_no_file() {
    isolated(|| {
        let stream = Stream::builder("/dev/null").start().unwrap();
        flush_trace().unwrap();
        let files = daemonize();
        instants(1);
        eventually("the loss is counted", || stream.dropped() == 1);
        let error = stop_streaming().unwrap_err().to_string();
        assert!(
            error.contains("the program closed its descriptor"),
            "{error}"
        );
        assert_untouched(&files);
    });
}
