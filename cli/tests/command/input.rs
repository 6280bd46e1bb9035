use std::fs::{self, File};
use std::process::Stdio;

use serde_json::json;

use crate::support::*;

const COMMANDS: [&str; 5] = [
    "report",
    "check",
    "repair -o out.json",
    "merge -o out.json",
    "convert -o out.json",
];

#[test]
fn what_is_no_trace_is_refused_with_an_offset_and_leaves_no_output() {
    let folder = Folder::new();
    let deep = format!(
        r#"[{},{{"args":{}"#,
        span("a", 0.0, 1.0),
        "[".repeat(100_000)
    );
    for (bytes, cause) in [
        (b"".as_slice(), "it is empty"),
        (
            b"  name,ts\n",
            "expected `[` or `{` at byte 2, found `name,ts",
        ),
        (b"[1,2,3]", "expected an event's `{` at byte 1"),
        (br#"[{"a":1}]"#, "the object at byte 1 has no `ph`"),
        (
            br#"{"name":"x"}"#,
            "the object at byte 0 has no `traceEvents`",
        ),
        (
            br#"{"traceEvents":7}"#,
            "expected an array of events at byte 15",
        ),
        (b"[{'ph':'X'}]", "expected a key in double quotes at byte 2"),
        (&[0; 300], "it holds only 300 NUL bytes"),
        (b"\0\0\0\0\0\0\0\0\0\0other", "at byte 10, found `other"),
        (b"PK\x03\x04", "byte 0 starts a zip archive"),
        (
            b"\x0a\x04\x40\x01\x50\x01",
            "no slices, instants or counters that can be read, only 1 other packet",
        ),
        (deep.as_bytes(), "deeper than the limit of 512 levels"),
    ] {
        folder.write("in.json", bytes);
        for command in COMMANDS {
            let message = folder.fail(&format!("{command} in.json"));
            assert_has(&message, cause);
            assert_has(&message, "in.json");
            assert_eq!(folder.names(), ["in.json"]);
        }
    }
    folder.write("again.json", deep.as_bytes());
    for command in [
        "report in.json again.json",
        "convert in.json again.json -o out.parquet",
    ] {
        assert_has(&folder.fail(command), "deeper than the limit");
    }
    assert_has(&folder.fail("report none.json"), "cannot open none.json");
    assert_has(&folder.fail("report ."), "is a folder");
}

#[test]
fn unix_times_keep_their_nanoseconds_and_ids_may_be_strings() {
    let folder = Folder::new();
    folder.write(
        "in.json",
        r#"[{"ph":"B","name":"a","pid":"web","tid":"7","ts":1766638564123456.789},
            {"ph":"X","name":"\u0062","pid":"web","tid":7,"ts":"1766638564123456.790","dur":1e-3},
            {"ph":"E","pid":"web","tid":7.0,"ts":1.766638564123456794e15}]"#,
    );
    let expected = json!([["a", 4], ["b", 1]]);
    assert_eq!(
        rows(&folder.report("in.json"), &["name", "self_ns"]),
        expected
    );
    for output in ["out.pftrace", "out.json"] {
        folder.succeed(&format!("repair in.json -o {output}"));
        assert_eq!(rows(&folder.report(output), &["name", "self_ns"]), expected);
    }
    assert_has(
        &folder.text("out.json"),
        r#""pid":"web","tid":7,"ts":1766638564123456.790,"#,
    );
}

#[test]
fn standard_input_reads_like_a_file() {
    let folder = Folder::with(&[span("a", 0.0, 1.0)]);
    for command in [
        "report --json",
        "repair -o -",
        "merge -o -",
        "convert --to 1s -o -",
    ] {
        let input = File::open(folder.path("in.json")).unwrap();
        let piped = folder
            .command(&format!("{command} -"))
            .stdin(input)
            .output()
            .unwrap();
        assert_eq!(
            piped.stdout,
            folder
                .succeed(&format!("{command} in.json"))
                .stdout
                .as_bytes()
        );
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let folder = Folder::with(&[event("B", "a", 0.0), event("E", "stray", 1.0)]);
    for command in ["report", "report --json", "repair -o -"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = folder.command(&format!("{command} in.json"));
        command
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .stdin(Stdio::null());
        assert_eq!(command.status().unwrap().code(), Some(0));
    }
}

#[test]
fn an_input_is_never_changed() {
    let folder = Folder::with(&[span("a", 0.0, 1.0)]);
    let before = folder.text("in.json");
    fs::hard_link(folder.path("in.json"), folder.path("link.json")).unwrap();
    for command in ["repair", "merge", "convert"] {
        for output in ["./in.json", "link.json"] {
            assert_has(
                &folder.fail(&format!("{command} in.json -o {output}")),
                "is an input",
            );
        }
    }
    assert_eq!(folder.text("in.json"), before);
}

#[test]
fn help_has_examples() {
    for command in ["", "report ", "check ", "repair ", "merge ", "convert "] {
        assert_has(
            &Folder::new().succeed(&format!("{command}--help")).stdout,
            "Examples:\n",
        );
    }
}
