//! Time that a trace did not see is unknown, and never the nearest span's.

use crate::live::Listening;
use crate::*;

fn nanos(row: &Value, key: &str) -> u64 {
    row[key].as_u64().unwrap_or(0)
}

/// Runs `work` in a span, and returns the time that it took inside.
fn timed(name: &'static str, work: impl FnOnce()) -> u64 {
    let (_span, start) = (ringtrace::span(name), Instant::now());
    work();
    nanos_since(start)
}

/// Holds the row of `parent`, which only calls `child`, to the program's `{"outside": ...}`: all of the parent's time
/// that was in no child. Its three parts must add up.
#[track_caller]
fn assert_books(report: &Value, [parent, child]: [&str; 2], truth: &Value) {
    let (parent, child) = (
        only_row(report, parent),
        nanos(only_row(report, child), "total_ns"),
    );
    let [own, unknown, total] = ["self_ns", "unknown_ns", "total_ns"].map(|it| nanos(parent, it));
    assert!(
        own <= nanos(truth, "outside") + CLOCK_ERROR,
        "{parent} against {truth}"
    );
    assert!(
        unknown > 0 && own + unknown + child == total,
        "{parent} with {child}"
    );
}

/// Calls `frame` from `main_loop`, then `last` while that is still open.
fn main_loop(frames: usize, frame: impl Fn(usize), last: impl FnOnce()) {
    let (start, main_loop) = (Instant::now(), ringtrace::span("main_loop"));
    let inside: u64 = (0..frames)
        .map(|number| timed("frame", || frame(number)))
        .sum();
    last();
    drop(main_loop);
    tell(json!({ "outside": nanos_since(start) - inside }));
}

#[test]
fn a_window_of_a_long_run_gives_no_span_the_time_before_it() {
    let game = program(|case| {
        let stream = match case {
            "dump" => Stream::flight_recorder(100 * MS, 8 << 20),
            _ => Stream::builder("t.json")
                .rotate(4000, 2)
                .flush_interval(10 * MS),
        };
        let stream = stream.start().unwrap();
        let dump = || (case == "dump").then(|| stream.dump("d.json").unwrap());
        main_loop(300, |_| thread::sleep(2 * MS), || _ = dump());
    });
    for (case, files) in [("dump", "d.json"), ("segments", "t.0*")] {
        let truth = Machine::Plain.run(&game, case);
        let table = report(&game, files);
        assert_books(&table, ["main_loop", "frame"], &truth);
        ringtrace(&game, &format!("merge {files} -o whole.pftrace"));
        assert_books(
            &report(&game, "whole.pftrace"),
            ["main_loop", "frame"],
            &truth,
        );
        ringtrace(&game, &format!("convert {files} -o t.parquet"));
        let row = &parquet_rows(&game, "t.parquet", "main_loop")[0];
        for column in ["self_ns", "unknown_ns"] {
            assert_eq!(row[column], only_row(&table, "main_loop")[column], "{case}");
        }
    }
}

#[test]
fn dropped_children_are_unknown_time() {
    let batch = program(|_| {
        ringtrace::stream_trace("t.json", 1024, Duration::MAX).unwrap();
        main_loop(10_000, |_| spin(MS / 50), || {});
    });
    for machine in MACHINES {
        let truth = machine.run(&batch, "");
        let table = report(&batch, "t.json --flame f.svg");
        assert!(nanos(&table, "dropped") > 5000);
        assert_books(&table, ["main_loop", "frame"], &truth);
        assert!(
            fs::read_to_string(batch.path("f.svg"))
                .unwrap()
                .contains("[unknown]")
        );
    }
}

#[test]
fn children_under_the_minimum_duration_are_not_their_parents_own_time() {
    let game = program(|case| {
        let least = if case == "filtered" {
            20 * MS
        } else {
            Duration::ZERO
        };
        Stream::builder("t.json")
            .min_duration(least)
            .start()
            .unwrap();
        main_loop(
            300,
            |number| spin(if number == 100 { 30 * MS } else { MS / 2 }),
            || {},
        );
    });
    let truth = Machine::Plain.run(&game, "filtered");
    assert_books(&report(&game, "t.json"), ["main_loop", "frame"], &truth);
    let truth = Machine::Plain.run(&game, "whole");
    ringtrace(&game, "convert t.json --min-duration 20ms -o coarse.json");
    assert_books(
        &report(&game, "coarse.json"),
        ["main_loop", "frame"],
        &truth,
    );
}

#[test]
fn two_captures_of_an_unchanged_program_cover_as_much_time_each() {
    let game = program(|_| {
        Stream::flight_recorder(Duration::from_secs(1), 8 << 20)
            .start()
            .unwrap();
        ringtrace::listen().unwrap();
        common::ready();
        main_loop(100_000, |_| thread::sleep(5 * MS), || {});
    });
    let running = Listening::start(&game, "");
    for (name, pause) in [("old", 1000), ("new", 4000)] {
        thread::sleep(pause * MS);
        ringtrace(
            &game,
            &format!("capture {} --for 500ms -o {name}.json", running.0.id()),
        );
        let table = report(&game, &format!("{name}.json"));
        let [outer, frame] =
            ["main_loop", "frame"].map(|it| nanos(only_row(&table, it), "self_ns"));
        assert!(outer < frame / 2, "{table}");
    }
    let mut diff = command(&game, "diff old.json new.json --fail-above time=100%");
    let verdict = finish(diff.spawn().unwrap());
    let failures = text(&verdict.stderr);
    assert!(
        verdict.status.code() != Some(2) && !failures.contains("whole run"),
        "{failures}"
    );
}

#[test]
fn a_span_in_several_dumps_has_one_row() {
    let service = program(|_| {
        let stream = Stream::flight_recorder(Duration::from_secs(600), 8 << 20)
            .start()
            .unwrap();
        let _main = ringtrace::span("main");
        for dump in 0..3 {
            (0..100).for_each(|_| drop(ringtrace::span("call")));
            stream.dump(format!("d{dump}.json")).unwrap();
        }
    });
    Machine::Plain.run(&service, "");
    ringtrace(&service, "convert d* -o all.parquet");
    ringtrace(&service, "convert d* -o at-once/");
    for dump in 0..3 {
        ringtrace(&service, &format!("convert d{dump}.json -o in-turn/"));
    }
    let files_of = |top: &str| {
        let inside = |folder: String| {
            listing(service.path(&folder))
                .into_iter()
                .map(move |it| format!("{folder}/{it}"))
        };
        Vec::from_iter(inside(top.into()).flat_map(inside).flat_map(inside))
    };
    for files in [
        vec!["all.parquet".into()],
        files_of("at-once"),
        files_of("in-turn"),
    ] {
        let count = |name| {
            files
                .iter()
                .flat_map(|file| parquet_rows(&service, file, name))
                .count()
        };
        assert_eq!([count("main"), count("call")], [1, 300], "{files:?}");
    }
}

#[test]
fn a_request_that_ended_between_two_dumps_is_not_shown_as_hung() {
    let service = program(|_| {
        let stream = Stream::flight_recorder(50 * MS, 8 << 20).start().unwrap();
        let start = Instant::now();
        timed("request", || _ = stream.dump("d0.json").unwrap());
        tell(json!([0, nanos_since(start)]));
        (0..100).for_each(|_| _ = timed("tick", || thread::sleep(5 * MS)));
        stream.dump("d1.json").unwrap();
    });
    let truth = Machine::Plain.run(&service, "");
    ringtrace(&service, "merge d0.json d1.json -o whole.json");
    for files in ["d0.json d1.json", "whole.json"] {
        assert_within(
            &only_row(&report(&service, files), "request")["max_ns"],
            &truth,
        );
    }
}
