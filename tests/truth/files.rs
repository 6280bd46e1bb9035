//! Files keep what was recorded, and no process destroys another's.

use std::os::unix::process::CommandExt;

use crate::*;

#[test]
fn segments_beside_another_destination_give_the_self_times_of_one_file() {
    let program = program(|format| {
        let segments = Stream::builder(format!("s.{format}")).rotate(4096, 100_000);
        let stream = Stream::builder("whole.json").when_full(ringtrace::WhenFull::Wait);
        stream.also(segments).start().unwrap();
        let work = || {
            for _ in 0..10 {
                let _batch = ringtrace::span("batch");
                for _ in 0..10 {
                    let _group = ringtrace::span("group");
                    (0..50).for_each(|_| drop((ringtrace::span("item"), spin(MS / 1000))));
                }
            }
        };
        thread::scope(|scope| [scope.spawn(work), scope.spawn(work)].map(|it| it.join().unwrap()));
    });
    for format in ["json", "pftrace"] {
        Machine::Plain.run(&program, format);
        let (whole, segments) = (report(&program, "whole.json"), files_like(&program, "s.0"));
        assert!(segments.len() > 20);
        ringtrace(&program, "convert s.0* -o t.parquet");
        for (name, calls) in [("batch", 20), ("group", 200), ("item", 10_000)] {
            let spans = parquet_rows(&program, "t.parquet", name);
            let own: u64 = spans
                .iter()
                .map(|row| row["self_ns"].as_u64().unwrap())
                .sum();
            assert_eq!(
                (spans.len(), &json!(own)),
                (calls, &only_row(&whole, name)["self_ns"])
            );
            // A span that a segment lacked would leave its children at the top.
            let depth = ["batch", "group", "item"].iter().position(|it| *it == name);
            assert!(
                spans.iter().all(|row| row["depth"] == depth.unwrap()),
                "{name}"
            );
        }
        (segments.iter()).for_each(|name| fs::remove_file(program.path(name)).unwrap());
    }
}

#[test]
fn recovery_keeps_to_the_minimum_duration() {
    let program = program(|_| {
        let stream = Stream::builder("t.json")
            .black_box(true)
            .min_duration(50 * MS);
        stream.flush_interval(Duration::MAX).start().unwrap();
        let anchor = ringtrace::span("anchor");
        let arrow = ringtrace::flow("arrow");
        ringtrace::flush_trace().unwrap();
        drop(anchor);
        let long = ringtrace::span("long");
        arrow.finish();
        drop((long, thread::sleep(60 * MS)));
        let is_long = |_: &u32| {
            let around = Instant::now();
            drop(ringtrace::span("short"));
            around.elapsed() > 49 * MS
        };
        tell(json!((0..1000).filter(is_long).count()));
        // SAFETY: it ends the process, as a kill would.
        unsafe { libc::_exit(0) };
    });
    let truth = Machine::Plain.run(&program, "");
    ringtrace(&program, "recover t.json");
    let trace = program.trace("t.json");
    assert!(Some(trace.named("short").len() as u64) <= truth.as_u64());
    assert_eq!(
        ["anchor", "long", "arrow"].map(|name| trace.named(name).len()),
        [1, 1, 2]
    );
}

#[test]
fn recovery_keeps_the_request_that_was_stuck_at_the_kill() {
    let program = program(|_| {
        install_layer();
        let stream = Stream::builder("t.json").black_box(true);
        stream.flush_interval(Duration::MAX).start().unwrap();
        let (runtime, mut requests) = (runtime(), Vec::new());
        for (id, millis) in [(0, 50), (1, 300), (2, 1_000_000)] {
            let work = async move { tokio::time::sleep(millis * MS).await };
            requests.push(runtime.spawn(work.instrument(info_span!("request", id))));
        }
        runtime.block_on(requests.remove(0)).unwrap();
        ringtrace::flush_trace().unwrap();
        runtime.block_on(requests.remove(0)).unwrap();
        thread::sleep(100 * MS);
        drop(ringtrace::span("last"));
        // SAFETY: it ends the process, as a kill would.
        unsafe { libc::_exit(0) };
    });
    Machine::Plain.run(&program, "");
    ringtrace(&program, "recover t.json");
    let slowest = report(&program, "t.json --slowest request");
    let first = &slowest["slowest"][0];
    assert_eq!(
        json!([slowest["calls"], first["args"]["id"], first["open"]]),
        json!([3, 2, true])
    );
    assert_eq!(report(&program, "t.json")["open"], 1);
}

#[test]
fn no_process_of_a_run_destroys_the_trace_of_another_and_the_next_run_replaces_the_first() {
    let program = program(|case| {
        // The program again, with the same arguments and environment.
        let again = |case: &str, script: Option<&str>| {
            let mut command = Command::new(if script.is_some() { "sh" } else { "env" });
            command.args(script.into_iter().flat_map(|script| ["-c", script]));
            command.args(std::env::args()).env("TEST_CHILD_CASE", case);
            command
        };
        if case == "child first" {
            again("child", None).status().unwrap();
        }
        ringtrace::init_from_env();
        let name = if case.starts_with("child") && case != "child first" {
            "child"
        } else {
            "parent"
        };
        (0..100).for_each(|_| drop(ringtrace::span(name)));
        match case {
            "exec while streaming" => _ = ringtrace::flush_trace().unwrap(),
            _ => ringtrace::stop_streaming().unwrap(),
        }
        match case {
            "script" => drop(again("child", Some(r#""$0" "$@"; "$0" "$@"; true"#)).status()),
            "daemon" => drop(again("child", Some(r#"(sleep 0.2; "$0" "$@") &"#)).status()),
            "exec" => drop(again("child that execs", None).exec()),
            "exec while streaming" | "child that execs" => drop(again("child", None).exec()),
            _ => {}
        }
    });
    let cases = [
        ("script", 2),
        ("daemon", 1),
        ("exec", 2),
        ("exec while streaming", 1),
        ("child first", 1),
    ];
    for (file, rotation) in [
        ("t.json", ""),
        ("t.pftrace", ""),
        ("t.json", "1MB,1"),
        ("t{pid}.json", ""),
    ] {
        let run = |case| {
            let mut command = program.command(case);
            command
                .env("RINGTRACE_FILE", file)
                .env("RINGTRACE_ROTATE", rotation);
            // It ends when the last descendant has closed its output.
            Machine::Plain.run_command(&program, command);
        };
        let clear = || {
            (files_like(&program, "t").iter())
                .for_each(|it| fs::remove_file(program.path(it)).unwrap())
        };
        for (case, children) in cases {
            run(case);
            let table = report(&program, "t*");
            let calls = ["parent", "child"].map(|name| only_row(&table, name)["calls"].clone());
            assert_eq!(calls, [100, 100 * children], "{file} {rotation} {case}");
            clear();
        }
        if !file.contains("{pid}") {
            (0..3).for_each(|_| run("alone"));
            assert_eq!(files_like(&program, "t").len(), 1, "{file} {rotation}");
            clear();
        }
    }
}
