//! The reports on a recording whose figures are known.

use super::fold::{Folded, Frames};
use super::*;

const MS: u64 = 1_000_000;

/// A parser that recurses through `std`, calls two dependencies and waits, beside a thread with no code of its own.
pub fn example() -> Recording {
    let function = |name: &str, file: &str, line, owner, calls| Function {
        name: name.to_owned(),
        file: file.to_owned(),
        line,
        owner,
        calls,
        allocations: None,
    };
    let serde = "/home/me/.cargo/registry/src/index.crates.io-1949cf8c/serde-1.0.1/src/de.rs";
    let core = "/rustc/4a4ef493e3/library/core/src/iter.rs";
    let mut functions = vec![
        function("app::main", "src/main.rs", 3, Owner::Workspace, Some(1)),
        function("app::parse", "src/main.rs", 9, Owner::Workspace, Some(70)),
        function("core::iter::fold", core, 40, Owner::System, None),
        function("serde::de::visit", serde, 12, Owner::Dependency, None),
        function(
            "<serde::Text as serde::Parse>::parse",
            serde,
            30,
            Owner::Dependency,
            Some(5),
        ),
        function("read", "", 0, Owner::System, None),
        function("[truncated]", "", 0, Owner::Label, None),
        function("app::tiny", "src/main.rs", 20, Owner::Workspace, Some(9000)),
    ];
    functions[1].allocations = Some(Allocations {
        count: 12,
        bytes: 4096,
    });
    let stack = |frames: &[u32], samples, wait| Stack {
        frames: frames.to_vec(),
        samples,
        cpu_nanos: samples * MS,
        wait_nanos: wait * MS,
        ..Stack::default()
    };
    Recording {
        run: Run {
            command: ["app", "--input", "a b.txt"].map(str::to_owned).into(),
            wall_nanos: 1500 * MS,
            sampler: Sampler::PerfEvents,
            period_nanos: MS,
            counter_nanos: 50 * MS,
            counts_calls: true,
            counts_allocations: true,
            warnings: vec!["3 stacks were cut".to_owned()],
            ..Run::default()
        },
        functions,
        files: Vec::new(),
        stacks: vec![
            stack(&[0, 1, 2, 1, 2, 1], 400, 0),
            stack(&[0, 1, 2], 100, 0),
            stack(&[0, 1, 3], 250, 0),
            stack(&[0, 3, 4], 150, 0),
            stack(&[0, 5], 0, 300),
            stack(&[5], 60, 20),
            stack(&[6, 2], 40, 0),
        ],
    }
}

fn callers(name: &str) -> anyhow::Result<String> {
    let callers = Some(name.to_owned());
    View {
        callers,
        ..View::default()
    }
    .text(&example(), false)
}

#[test]
fn the_table_has_every_figure_and_says_how_they_were_measured() {
    let expected = "\
self%    self   total    wait  calls  allocs  bytes  function
50.0%   500ms   750ms     0ns     70      12   4096  app::parse (src/main.rs:9)
25.0%   250ms   400ms     0ns      -       -      -  serde::de::visit (serde-1.0.1/src/de.rs:12)
15.0%   150ms   150ms     0ns      5       0      0  <serde::Text as serde::Parse>::parse (serde-1.0.1/src/de.rs:30)
 6.0%  60.0ms  60.0ms  20.0ms      -       -      -  [system]
 4.0%  40.0ms  40.0ms     0ns      -       -      -  [truncated]
 0.0%     0ns   900ms   300ms      1       0      0  app::main (src/main.rs:3)
 0.0%     0ns     0ns     0ns   9000       0      0  app::tiny (src/main.rs:20)

1.05s CPU time, 1.50s wall time, 320ms of waiting over all threads
1000 samples at 1000 Hz; a self% is within ±3.1 points (95% confidence)
sampled with perf events; kernel time counts for the function that caused it
the call counters took 50.0ms, 4.7% of the CPU time, which is in no row
the times are those of a build with counters, in which a tight loop can be several times slower; --runs 1 adds an untouched run
3 stacks were cut
";
    assert_eq!(View::default().text(&example(), false).unwrap(), expected);
}

#[test]
fn folding_moves_time_and_loses_none() {
    let recording = example();
    let self_times = |frames| {
        let profile = Folded::new(&recording, frames);
        assert_eq!(
            (profile.cpu_nanos(), profile.wait_nanos()),
            (1000 * MS, 320 * MS)
        );
        let rows = profile
            .ranked()
            .into_iter()
            .filter(|row| row.own[Measure::Cpu].value > 0);
        Vec::from_iter(rows.map(|row| (row.name, row.own[Measure::Cpu].value / MS)))
    };
    let counted = ("<serde::Text as serde::Parse>::parse", 150);
    assert_eq!(
        self_times(Frames::Workspace),
        [
            ("app::parse", 750),
            counted,
            ("[dependencies and system]", 60),
            ("[truncated]", 40)
        ]
    );
    assert_eq!(
        self_times(Frames::All),
        [
            ("app::parse", 400),
            ("serde::de::visit", 250),
            counted,
            ("core::iter::fold", 140),
            ("read", 60)
        ]
    );
}

#[test]
fn only_the_files_of_dependencies_and_std_are_shortened() {
    for (file, short) in [
        (
            "/rustc/4a4e/library/core/src/iter.rs",
            "library/core/src/iter.rs",
        ),
        (
            "/opt/lib/rustlib/src/rust/library/std/src/rt.rs",
            "library/std/src/rt.rs",
        ),
        (
            "/rust/deps/hashbrown-0.15.2/src/map.rs",
            "hashbrown-0.15.2/src/map.rs",
        ),
        ("crates/registry/src/a/b.rs", "crates/registry/src/a/b.rs"),
        ("/elsewhere/src/lib.rs", "/elsewhere/src/lib.rs"),
    ] {
        assert_eq!(table::short_file(file), short);
    }
}

#[test]
fn callers_and_callees_count_each_stack_once() {
    let expected = "\
app::parse (src/main.rs:9)
500ms self, 750ms total, 0ns wait, 70 calls

total%    cpu  wait  caller
100.0%  750ms   0ns  app::main (src/main.rs:3)
 53.3%  400ms   0ns  app::parse (src/main.rs:9)

total%    cpu  wait  callee
 53.3%  400ms   0ns  app::parse (src/main.rs:9)
 33.3%  250ms   0ns  serde::de::visit (serde-1.0.1/src/de.rs:12)

<serde::Text as serde::Parse>::parse (serde-1.0.1/src/de.rs:30)
";
    let text = callers("parse").unwrap();
    assert!(text.starts_with(expected), "{text}");
    assert!(!callers("app::parse").unwrap().contains("Text"));
}

#[test]
fn a_name_that_matches_nothing_gets_the_reason() {
    let error = |name| callers(name).unwrap_err().to_string();
    assert!(
        error("prase").ends_with("close names: app::parse, <serde::Text as serde::Parse>::parse")
    );
    assert!(error("ain").ends_with("close names: app::main"));
    assert!(error("zzz").ends_with("is called `zzz`"));
    assert!(error("fold").contains("--frames all"));
}

#[test]
fn a_short_run_and_one_without_samples_say_so() {
    let mut recording = example();
    recording.stacks.drain(..4);
    let text = View::default().text(&recording, false).unwrap();
    assert!(text.contains("too short to rank"), "{text}");

    recording.stacks.clear();
    recording.run.sampler = Sampler::None;
    let text = View::default().text(&recording, false).unwrap();
    assert!(text.contains("    -     -      -     -   9000"), "{text}");
    assert!(text.contains("not sampled") && !text.contains("too short"));
    View::default().text(&Recording::default(), true).unwrap();
}

#[test]
fn names_arguments_and_warnings_stay_text() {
    let awkward = "\x1b[2J</text><script>\u{202e}";
    let mut recording = example();
    recording.functions[0].name = format!("{awkward}::main");
    recording.run.command.push(awkward.to_owned());
    recording.run.warnings.push(awkward.to_owned());
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("flame.svg");
    let mut view = View {
        flame: Some(path.clone()),
        ..View::default()
    };
    view.write_flame(&recording, &[]).unwrap();
    let svg = std::fs::read_to_string(path).unwrap();
    assert_eq!(svg.matches("<script>").count(), 1);
    assert!(svg.contains("app --input 'a b.txt'") && svg.contains("3 stacks were cut"));
    assert!(svg.contains("<title>app::parse\n750ms, 75.0%\nsrc/main.rs:9</title>"));

    let table = view.text(&recording, true).unwrap();
    view.callers = Some("main".to_owned());
    for text in [
        svg,
        table,
        view.text(&recording, true).unwrap(),
        view.json(&recording).unwrap(),
    ] {
        assert!(!text.contains(['\x1b', '\u{202e}']), "{text}");
    }
}

fn names(view: View) -> Vec<String> {
    let report: serde_json::Value = serde_json::from_str(&view.json(&example()).unwrap()).unwrap();
    let rows = report["functions"].as_array().unwrap().iter();
    rows.map(|row| row["name"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn any_column_orders_the_rows() {
    use crate::column::Column;
    let by = |column| View {
        sort: Some(column),
        ..View::default()
    };
    for (column, first) in [
        (Column::Own, "app::parse"),
        (Column::Total, "app::main"),
        (Column::Wait, "app::main"),
        (Column::Calls, "app::tiny"),
        (Column::Bytes, "app::parse"),
        (Column::Function, "<serde::Text as serde::Parse>::parse"),
    ] {
        assert_eq!(names(by(column))[0], first);
    }
    let error = |column| {
        by(column)
            .text(&Recording::default(), false)
            .unwrap_err()
            .to_string()
    };
    assert!(
        error(Column::Calls).contains("--counts") && error(Column::P99).contains("only a trace")
    );
}

#[test]
fn a_focus_keeps_the_stacks_through_a_function() {
    let on = |name: &str| View {
        focus: Some(name.into()),
        ..View::default()
    };
    assert_eq!(
        names(on("app::parse")),
        ["app::parse", "serde::de::visit", "app::main"]
    );
    assert_eq!(
        names(on("fold")),
        ["app::parse", "[truncated]", "app::main"]
    );
    let text = on("app::parse").text(&example(), false).unwrap();
    assert!(
        text.contains("66.6%  500ms  750ms") && text.contains("have 75.0% of the CPU time"),
        "{text}"
    );
    assert!(on("tiny").text(&example(), false).is_err());
}

#[test]
fn an_inverted_graph_has_self_time_at_the_bottom() {
    let svg = View {
        inverted: true,
        ..View::default()
    }
    .flame_graph(&example())
    .unwrap();
    for (depth, ms, name) in [
        (1, 500, "app::parse"),
        (1, 250, "serde::de::visit"),
        (2, 250, "app::parse"),
        (2, 500, "app::main"),
    ] {
        let is_it = |line: &str| {
            line.contains(&format!("data-depth=\"{depth}\""))
                && line.contains(&format!("data-nanos=\"{}\"><title>{name}", ms * MS))
        };
        assert!(svg.lines().any(is_it), "{depth} {ms} {name}");
    }
}
