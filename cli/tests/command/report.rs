use serde_json::json;

use crate::support::*;

#[test]
fn self_time_leaves_out_children_and_total_counts_recursion_once() {
    let folder = Folder::with(&[
        span("fib", 20.0, 10.0),
        span("fib", 10.0, 50.0),
        event("B", "main", 0.0),
        event("E", "main", 100.001),
    ]);
    assert_eq!(
        rows(
            &folder.report("in.json"),
            &["name", "calls", "self_ns", "total_ns"]
        ),
        json!([["main", 1, 50_001, 100_001], ["fib", 2, 50_000, 50_000]])
    );
    let text = folder.succeed("report in.json --top 1").stdout;
    let words: Vec<_> = text.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(
        words.join(" "),
        "50.0% 50.0µs 100µs 1 50.0µs 100µs 100µs 100µs 100µs main"
    );
    assert_has(&text, "1 more row");
    assert_eq!(
        rows(&folder.report("in.json --top 1"), &["name"]),
        json!([["main"], ["fib"]])
    );
}

#[test]
fn percentiles_are_by_nearest_rank() {
    let spans = (0..200).map(|n| span("f", f64::from(n * 1000), f64::from(n * 7 % 200 + 1)));
    let report = Folder::with(&Vec::from_iter(spans)).report("in.json");
    assert_eq!(
        rows(&report, &["p50_ns", "p95_ns", "p99_ns", "max_ns"]),
        json!([[100_000, 190_000, 198_000, 200_000]])
    );
}

#[test]
fn a_span_that_never_ended_lasts_to_the_last_time_and_is_marked() {
    let events = [
        event("B", "hung", 5.0),
        span("step", 6.0, 1.0),
        on(2, event("i", "last", 25.0)),
    ];
    let folder = Folder::with(&events);
    assert_eq!(
        rows(
            &folder.report("in.json"),
            &["name", "self_ns", "total_ns", "open"]
        ),
        json!([["hung", 19_000, 20_000, 1], ["step", 1000, 1000, 0]])
    );
    assert_has(
        &folder.succeed("report in.json").stdout,
        "hung [1 never ended]",
    );
}

#[test]
fn async_spans_have_rows_of_their_own() {
    let folder = Folder::with(&[
        span("task", 1.0, 2.0),
        task("b", 0.0),
        on(2, task("e", 9.0)),
    ]);
    assert_eq!(
        rows(&folder.report("in.json"), &["name", "self_ns", "async"]),
        json!([["task", 2000, false], ["task", 9000, true]])
    );
}

#[test]
fn a_thread_is_chosen_by_name_or_number_with_its_drops() {
    let folder = Folder::with(&[
        span("a", 0.0, 1.0),
        dropped(2.0, 3),
        on(2, span("b", 0.0, 1.0)),
        on(2, dropped(2.0, 40)),
        on(2, thread_name("worker")),
    ]);
    assert_eq!(folder.report("in.json")["dropped"], 43);
    assert_has(
        &folder.succeed("report in.json").stdout,
        "40 on thread worker (1:2)",
    );
    for thread in ["worker", "2", "1:2"] {
        let report = folder.report(&format!("in.json --thread {thread}"));
        assert_eq!(
            (rows(&report, &["name"]), &report["dropped"]),
            (json!([["b"]]), &json!(40))
        );
    }
    assert_has(
        &folder.fail("report in.json --thread main"),
        "there are: 1:1, worker (1:2)",
    );
}

#[test]
fn spans_that_do_not_nest_are_named_on_stderr() {
    let events = [
        event("B", "a", 0.0),
        event("B", "b", 5.0),
        event("E", "a", 10.0),
        event("E", "b", 15.0),
        event("E", "c", 20.0),
    ];
    let folder = Folder::with(&events);
    assert_eq!(
        rows(&folder.report("in.json"), &["name", "self_ns"]),
        json!([["a", 10_000], ["b", 10_000]])
    );
    let notes = folder.succeed("report in.json").stderr;
    assert_has(&notes, r#""b" on thread 1:1 at ts 5.000"#);
    assert_has(&notes, "an `E` event ends no span");
}

#[test]
fn the_flame_graph_keeps_names_as_text() {
    let folder = Folder::with(&[span("<T as A>::f", 0.0, 10.0), span("inner", 1.0, 5.0)]);
    folder.succeed("report in.json --flame flame.svg");
    let svg = folder.text("flame.svg");
    assert_has(&svg, "&lt;T as A&gt;::f");
    assert_has(&svg, "inner");
    assert_has(
        &folder.fail("report flame.svg --flame flame.svg"),
        "is an input",
    );
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let name = "\u{1b}[2J\u{9b}\u{7f}\r\u{202e}";
    let events = [
        thread_name(name),
        event("B", name, 0.0),
        dropped(1.0, 1),
        on(2, event("E", name, 2.0)),
    ];
    let folder = Folder::with(&events);
    for command in ["report", "report --json", "report --thread x", "check"] {
        let outcome = folder.run(&format!("{command} in.json"));
        let printed = outcome.stdout + &outcome.stderr;
        assert_has(&printed, "[2J");
        assert!(
            !printed.contains(['\u{1b}', '\u{9b}', '\u{7f}', '\r', '\u{202e}']),
            "{printed:?}"
        );
    }
    assert_eq!(rows(&folder.report("in.json"), &["name"]), json!([[name]]));
}

#[test]
fn flame_does_not_replace_a_file_that_it_was_given_by_mistake() {
    let folder = Folder::with(&[]);
    folder.write("precious.json", "kept");
    for arguments in [
        "report --flame precious.json in.json",
        "run --flame precious.json",
    ] {
        let outcome = folder.run(arguments);
        assert!(
            outcome.code == 2 && outcome.stderr.contains("would replace"),
            "{outcome:?}"
        );
    }
    assert_eq!(folder.text("precious.json"), "kept");
}

#[test]
fn filters_are_shown_and_outlive_convert_and_merge() {
    let filter = filter(json!({"min_duration_ns": 10_000, "categories": ["io,-io.poll"]}));
    let folder = Folder::with(&[filter, span("a", 0.0, 20.0), span("b", 30.0, 90.0)]);
    let recorded = json!([{"min_duration_ns": 10_000}, {"categories": "io,-io.poll"}]);
    assert_eq!(folder.report("in.json")["filters"], recorded);
    let text = folder.succeed("report in.json").stdout;
    assert_has(&text, "the trace was filtered");
    assert_has(
        &text,
        "  only spans of at least 10.0µs\n  only the categories io,-io.poll; the time of others",
    );

    folder.save("plain.json", &[span("c", 0.0, 1.0)]);
    folder.succeed("convert plain.json --min-duration 1us -o same.json");
    assert_eq!(folder.report("same.json").get("filters"), None);
    assert!(
        !folder
            .succeed("report same.json")
            .stdout
            .contains("filtered")
    );

    folder.succeed("convert in.json -o in.pftrace");
    folder.succeed("merge plain.json in.pftrace -o merged.json");
    for files in ["in.pftrace", "merged.json", "plain.json in.json"] {
        assert_eq!(folder.report(files)["filters"], recorded, "{files}");
    }
    for cut in ["cut.json", "cut.pftrace"] {
        folder.succeed(&format!(
            "convert in.json --min-duration 50us --from 1us --to 1ms -o {cut}"
        ));
        assert_eq!(
            folder.report(cut)["filters"],
            json!([
                {"min_duration_ns": 10_000}, {"min_duration_ns": 50_000},
                {"categories": "io,-io.poll"}, {"from_ns": 1000}, {"to_ns": 1_000_000},
            ])
        );
        folder.succeed(&format!("check {cut}"));
    }
}
