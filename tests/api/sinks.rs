//! Destinations that block, fail or misbehave.

use std::io::{self, Write};
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringtrace::*;

use crate::common::{Trace, eventually, isolated, linger, program, text};
use crate::instants;
#[cfg(unix)]
use crate::limit_file_size;

/// A sink whose writes are a closure.
struct Sink<F>(F);

impl<F: FnMut(&[u8]) -> io::Result<usize>> Write for Sink<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_sink_that_takes_a_few_bytes_at_a_time_gets_its_tail_once() {
    isolated(|| {
        let got = Arc::new(Mutex::new(Vec::new()));
        let kept = Arc::clone(&got);
        let mut interrupt = false;
        let sink = Sink(move |bytes: &[u8]| {
            interrupt = !interrupt;
            if interrupt {
                Err(io::ErrorKind::Interrupted.into())
            } else {
                kept.lock().unwrap().write(&bytes[..bytes.len().min(7)])
            }
        });
        Stream::to_writer(sink).start().unwrap();
        let _open = span("open");
        instant("one");
        flush_trace().unwrap();
        assert!(text(&got.lock().unwrap()).ends_with(r#""s":"t"}"#));
        stop_streaming().unwrap();
        assert_eq!(
            Trace::parse(&got.lock().unwrap()).outline(),
            ["i one", "B open"]
        );
        assert_eq!(Arc::strong_count(&got), 1);
    });
}

#[test]
fn a_sink_that_blocks_never_delays_a_recording_thread() {
    isolated(|| {
        let (unblock, blocked) = channel::<()>();
        let sink = Sink(move |bytes: &[u8]| Ok((blocked.recv(), bytes.len()).1));
        let stream = Stream::to_writer(sink).capacity(100).start().unwrap();
        // If recording waited for the sink, this would never return.
        std::thread::spawn(|| instants(1000)).join().unwrap();
        assert_eq!((stream.written(), stream.dropped()), (0, 900));
        drop(unblock);
        stop_streaming().unwrap();
        assert_eq!((stream.written(), stream.dropped()), (100, 900));
    });
}

#[test]
fn a_waiting_thread_gives_up_when_the_stream_stops() {
    isolated(|| {
        let (unblock, blocked) = channel::<()>();
        let sink = Sink(move |bytes: &[u8]| Ok((blocked.recv(), bytes.len()).1));
        set_enabled(true);
        let stream = Stream::to_writer(sink)
            .capacity(4)
            .when_full(WhenFull::Wait)
            .start()
            .unwrap();
        let (tell, told) = channel();
        let waiter = std::thread::spawn(move || (instants(4), tell.send(()), instants(6)));
        told.recv().unwrap();
        let stopper = std::thread::spawn(stop_streaming);
        assert!(waiter.join().is_ok());
        drop(unblock);
        stopper.join().unwrap().unwrap();
        assert_eq!((stream.written(), stream.dropped()), (4, 6));
    });
}

#[test]
fn the_exit_waits_a_bounded_time_for_a_sink_that_hangs() {
    let program = program(|_| {
        Stream::to_writer(Sink(|_: &[u8]| linger()))
            .start()
            .unwrap();
        instants(5);
        std::thread::spawn(flush_trace);
        std::thread::spawn(stop_streaming);
        std::process::exit(7);
    });
    let output = program.run("");
    assert_eq!(output.status.code(), Some(7));
    assert!(text(&output.stderr).contains("not taking writes"));
}

#[test]
#[cfg(unix)]
fn a_fatal_signal_waits_for_a_slow_sink_to_take_a_backlog() {
    let program = program(|_| {
        finalize_on_signals().unwrap();
        let mut file = std::fs::File::create("slow.json").unwrap();
        // With a dozen writes or more, that is past the 2 s after which a signal gives up on a sink that hangs.
        let slow = Sink(move |bytes: &[u8]| {
            std::thread::sleep(Duration::from_millis(250));
            file.write(bytes)
        });
        Stream::to_writer(slow)
            .flush_interval(Duration::MAX)
            .start()
            .unwrap();
        instants(40_000);
        let _crashing = span("crashing");
        std::process::abort();
    });
    assert!(!program.run("").status.success());
    let trace = program.trace("slow.json");
    assert_eq!(
        (trace.named("tick").len(), trace.named("crashing").len()),
        (40_000, 1)
    );
}

#[test]
fn a_sink_that_fails_or_panics_stays_failed_and_its_loss_is_counted() {
    isolated(|| {
        for (panics, cause) in [(false, "cable cut"), (true, "it panicked: cable cut")] {
            let mut writes = 0;
            let sink = Sink(move |bytes: &[u8]| {
                writes += 1;
                assert!(writes != 3 || !panics, "cable cut");
                if writes == 3 {
                    Err(io::Error::other("cable cut"))
                } else {
                    Ok(bytes.len())
                }
            });
            let stream = Stream::to_writer(sink)
                .capacity(4)
                .flush_interval(Duration::MAX)
                .when_full(WhenFull::Wait)
                .start()
                .unwrap();
            instants(2);
            assert_eq!(flush_trace().unwrap(), 2);
            instants(50);
            let errors = [
                flush_trace().unwrap_err(),
                stream.error().unwrap(),
                stop_streaming().unwrap_err(),
            ];
            assert!(
                errors.iter().all(|error| error.to_string().contains(cause)),
                "{errors:?}"
            );
            assert_eq!((stream.written(), stream.dropped()), (2, 50));
        }
    });
}

#[test]
fn a_sink_may_record_and_call_the_api_without_a_deadlock() {
    isolated(|| {
        let sink = Sink(|bytes: &[u8]| {
            instants(10);
            assert!(flush_trace().is_err() && stop_streaming().is_err() && drain().is_empty());
            Ok(bytes.len())
        });
        let stream = Stream::to_writer(sink)
            .capacity(4)
            .when_full(WhenFull::Wait)
            .start()
            .unwrap();
        instant("wake the sink");
        eventually("the sink's own events overflow", || stream.dropped() > 0);
        stop_streaming().unwrap();
    });
}

#[test]
#[cfg(unix)]
fn a_closed_pipe_sends_no_sigpipe() {
    isolated(|| {
        // SAFETY: the default action is always valid. Rust programs start with this signal ignored.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let (_, writer) = io::pipe().unwrap();
        let stream = Stream::to_writer(writer).start().unwrap();
        instants(3);
        assert_eq!(
            stop_streaming().unwrap_err().kind(),
            io::ErrorKind::BrokenPipe
        );
        assert_eq!(stream.dropped(), 3);
    });
}

/// Fills the trace's room, which `give_room` then extends. The file is whole throughout.
#[cfg(unix)]
fn runs_out_of_room(path: &str, kind: io::ErrorKind, give_room: impl FnOnce()) {
    let stream = Stream::builder(path)
        .flush_interval(Duration::MAX)
        .start()
        .unwrap();
    let _open = span("open");
    instants(10);
    assert_eq!(flush_trace().unwrap(), 10);
    for _ in 0..2 {
        instants(5000);
        assert_eq!(flush_trace().unwrap_err().kind(), kind);
        let trace = Trace::read(path);
        assert_eq!((trace.count(), trace.named("open").len()), (10, 1));
    }
    assert!(stream.error().unwrap().to_string().contains(path));
    give_room();
    instants(5000);
    assert_eq!(flush_trace().unwrap(), 5000);
    stop_streaming().unwrap();
    let trace = Trace::read(path);
    assert_eq!((trace.count(), trace.dropped()), (5010, 10_000));
    assert_eq!((stream.written(), stream.dropped()), (5010, 10_000));
}

#[test]
#[cfg(unix)]
fn a_file_size_limit_rolls_back_and_sends_no_sigxfsz() {
    isolated(|| {
        limit_file_size(0);
        assert_eq!(
            Stream::builder("none.json").start().unwrap_err().kind(),
            io::ErrorKind::FileTooLarge
        );
        assert_eq!(
            save_trace("none.json").unwrap_err().kind(),
            io::ErrorKind::FileTooLarge
        );
        limit_file_size(100_000);
        runs_out_of_room("trace.json", io::ErrorKind::FileTooLarge, || {
            limit_file_size(libc::RLIM_INFINITY)
        });
    });
}

/// Makes the folder `disk` a file system of 1 MiB.
#[cfg(target_os = "linux")]
fn mount_small_disk() {
    std::fs::create_dir("disk").unwrap();
    // SAFETY: the strings are valid. The mount is private to this thread and those that it starts.
    unsafe {
        assert_eq!(libc::unshare(libc::CLONE_NEWNS), 0);
        let none = std::ptr::null();
        assert_eq!(
            libc::mount(
                none,
                c"/".as_ptr(),
                none,
                libc::MS_REC | libc::MS_PRIVATE,
                none.cast()
            ),
            0
        );
        assert_eq!(
            libc::mount(
                c"tmpfs".as_ptr(),
                c"disk".as_ptr(),
                c"tmpfs".as_ptr(),
                0,
                c"size=1m".as_ptr().cast()
            ),
            0
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs the right to mount a tmpfs"]
fn a_full_disk_rolls_back_and_writing_resumes() {
    isolated(|| {
        mount_small_disk();
        let error = Stream::builder("disk/boxed.json")
            .black_box(true)
            .start()
            .unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
        std::fs::write("disk/ballast", vec![1; 950_000]).unwrap();
        runs_out_of_room("disk/trace.json", io::ErrorKind::StorageFull, || {
            std::fs::remove_file("disk/ballast").unwrap()
        });
    });
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs the right to mount a tmpfs"]
fn a_stream_that_ends_on_a_full_disk_marks_its_drops_and_leaves_no_empty_segment() {
    isolated(|| {
        mount_small_disk();
        for (rotates, gzip) in [(false, false), (true, false), (true, true)] {
            let mut builder = Stream::builder("disk/t/trace.json").gzip(gzip);
            if rotates {
                builder = builder.rotate(4096, 1000);
            }
            let stream = builder.when_full(WhenFull::Wait).start().unwrap();
            instants(200);
            flush_trace().unwrap();
            std::fs::write("disk/ballast", vec![1; 1 << 20]).unwrap_err();
            for _ in 0..300 {
                instants(1);
                let _ = flush_trace();
            }
            instants(1000);
            stop_streaming().unwrap_err();

            let (mut written, mut marked) = (0, 0);
            for name in crate::common::listing("disk/t") {
                let trace = Trace::read(format!("disk/t/{name}"));
                (written, marked) = (written + trace.count(), marked + trace.dropped());
            }
            assert_eq!((written, marked), (stream.written(), stream.dropped()));
            assert!(marked > 0 && written + marked == 1500);
            std::fs::remove_dir_all("disk/t").unwrap();
            std::fs::remove_file("disk/ballast").unwrap();
        }
    });
}

#[test]
#[cfg(unix)]
fn a_stream_can_be_flushed_and_stopped_from_a_pthread_keys_destructor() {
    extern "C" fn destructor(_: *mut libc::c_void) {
        instants(10);
        flush_trace().unwrap();
        stop_streaming().unwrap();
    }
    isolated(|| {
        let stream = crate::on_request(4).when_full(WhenFull::Wait);
        let stream = stream.start().unwrap();
        let thread = std::thread::spawn(|| {
            instants(1);
            let mut key = 0;
            // SAFETY: `key` is valid for writes, and the value is never read.
            unsafe {
                libc::pthread_key_create(&mut key, Some(destructor));
                libc::pthread_setspecific(key, std::ptr::dangling());
            }
        });
        thread.join().unwrap();
        assert_eq!((stream.written(), stream.dropped()), (11, 0));
    });
}
