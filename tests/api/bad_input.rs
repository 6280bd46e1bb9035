use std::fs;
use std::time::Duration;

use ringtrace::*;

use crate::common::{isolated, linger, listing, program, ready};
use crate::{TRACE, instants, on_request, stopped};

#[test]
fn a_bad_start_names_its_cause_and_touches_nothing() {
    isolated(|| {
        let running = on_request(64).start().unwrap();
        instants(3);
        fs::create_dir("folder").unwrap();
        fs::write("file", "kept").unwrap();
        let second = Duration::from_secs(1);
        let file = || Stream::builder("file");
        let flight = || Stream::flight_recorder(second, 1 << 20);
        for (builder, cause) in [
            (file().capacity(1), "from 2 to 33554432 records, not 1"),
            (file().capacity(usize::MAX), "from 2 to"),
            (file().flush_interval(Duration::ZERO), "interval"),
            (Stream::builder("folder"), "folder: it is a folder"),
            (Stream::builder("new/"), "it is a folder"),
            (Stream::builder(""), "the path is empty"),
            (Stream::builder("file/trace.json"), "file is not a folder"),
            (Stream::builder("trace.json.gz"), "cannot be a .gz"),
            (file().categories("a,-a"), "both kept and left out"),
            (file().rotate(1 << 20, 0), "at least 1 segment"),
            (file().rotate(10, 1), "at least 1024"),
            (file().gzip(true), "needs rotate()"),
            (
                Stream::to_writer(Vec::new()).rotate(1 << 20, 1),
                "needs a stream to a path",
            ),
            (
                Stream::to_writer(Vec::new()).black_box(true),
                "plain JSON file",
            ),
            (
                Stream::builder("t.pftrace").black_box(true),
                "plain JSON file",
            ),
            (file().rotate(1 << 20, 1).black_box(true), "plain JSON file"),
            (flight().black_box(true), "plain JSON file"),
            (file().dump_on_crash("crash.json"), "only a flight recorder"),
            (Stream::flight_recorder(Duration::ZERO, 1 << 20), "window"),
            (Stream::flight_recorder(second, 10), "at least 1024"),
            (
                flight().dump_when_slower_than("frame", Duration::ZERO, "slow.json"),
                "more than zero",
            ),
            (
                flight()
                    .dump_when_slower_than("frame", second, "slow.json")
                    .flush_interval(Duration::MAX),
                "flush interval",
            ),
            (
                flight()
                    .dump_when_slower_than("frame", second, "slow.json")
                    .min_duration(2 * second),
                "below min_duration",
            ),
            (flight().dump_on_crash("file/crash.json"), "not a folder"),
            (flight().dump_on_signal(9, "dump.json"), "signal"),
        ] {
            let error = builder.start().unwrap_err().to_string();
            assert!(error.contains(cause), "{error:?} lacks {cause:?}");
        }
        assert!(
            set_capacity(0).is_err()
                && running.set_categories("-").is_err()
                && running.dump("dump.json").is_err()
        );
        instants(1);
        assert_eq!((stopped().count(), running.written()), (4, 4));
        assert_eq!(listing("."), ["file", "folder", TRACE]);
        assert_eq!(fs::read_to_string("file").unwrap(), "kept");
        assert!(
            running
                .set_categories("io")
                .unwrap_err()
                .to_string()
                .contains("stopped")
        );
    });
}

#[test]
#[cfg(target_os = "linux")]
fn an_unwritable_path_leaves_the_gate_and_the_buffers_alone() {
    isolated(|| {
        set_enabled(true);
        instants(2);
        set_enabled(false);
        let error = Stream::builder("/proc/trace.json").start().unwrap_err();
        assert!(
            error
                .to_string()
                .starts_with("cannot write /proc/trace.json: "),
            "{error}"
        );
        assert_eq!((is_enabled(), drain().record_count()), (false, 2));
    });
}

#[test]
fn a_file_that_another_process_streams_to_is_refused() {
    let program = program(|case| {
        let plain = Stream::builder(TRACE);
        let builder = if case.ends_with("rotating") {
            plain.rotate(1 << 20, 2)
        } else {
            plain
        };
        if case.starts_with("owner") {
            builder.start().unwrap();
            instants(2);
            flush_trace().unwrap();
            ready();
            linger();
        }
        assert_eq!(
            builder.start().unwrap_err().kind(),
            std::io::ErrorKind::ResourceBusy
        );
        assert!(case.ends_with("rotating") || save_trace(TRACE).is_err());
    });
    for (kind, file) in [("plain", TRACE), ("rotating", "trace.000001.json")] {
        let mut owner = program.start(&format!("owner {kind}"));
        let second = program.run(kind);
        owner.kill().unwrap();
        owner.wait().unwrap();
        assert!(second.status.success(), "{second:?}");
        assert_eq!(program.trace(file).count(), 2);
    }
}
