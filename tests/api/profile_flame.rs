//! The flame graph and the table of a profile whose times are known.

use std::process::Command;

use ringtrace::__private::{Origin, ProfileBuilder, TimedRun, Unit, table_top};
use ringtrace::profile::Profile;

const AWKWARD: &str = "<T as Trait>::f & ]]><script>alert(1)</script>\0";

/// In microseconds: main 100, with parse 200 and 500 of recursion, which calls parse for 100 more.
fn profile_of_run(nanos: u64, cpu_nanos: Option<u64>) -> Profile {
    let mut builder: ProfileBuilder = ProfileBuilder::default();
    let [main, parse, walk, awkward, _never_called] =
        ["main", "parse", "walk", AWKWARD, "unused"].map(|name| builder.function(name, "", 0));
    let mut call = |caller, function, micros: u64| {
        let path = builder.path(caller, function);
        builder.add(path, 1, micros * 1000);
        Some(path)
    };
    let root = call(None, main, 100);
    let parsing = call(root, parse, 200);
    call(parsing, awkward, 100);
    let deepest = (0..500).fold(root, |caller, _| call(caller, walk, 1));
    call(deepest, parse, 100);
    builder.add_metric("never ended", Unit::Calls);
    builder.add_metric("max", Unit::Nanos);
    builder.set_values(parse, vec![0, 300_000]);
    builder.set_values(walk, vec![1]);
    builder.finish(Origin::Timers(TimedRun {
        command: ["app", "<in> put"].map(str::to_owned).into(),
        nanos,
        cpu_nanos,
        call_cost: 20.0,
        ..TimedRun::default()
    }))
}

fn profile() -> Profile {
    profile_of_run(2_000_000, None)
}

#[test]
fn the_table_is_laid_out_in_columns() {
    let expected = "\
self%   self  total  calls  avg self    max  function
25.0%  500µs  600µs    500    1.00µs      -  walk [1 never ended]
15.0%  300µs  400µs      2     150µs  300µs  parse
... and 2 more rows

4 functions, 504 calls, 1.00ms in instrumented code, 2.00ms total run time
the timers cost about 10.1µs (20ns a call), 0.5% of the run
";
    assert_eq!(table_top(&profile(), Some(2)), expected);
    assert!(!profile().table().contains("unused"));
}

#[test]
fn the_timers_are_judged_against_cpu_time() {
    let mild = profile_of_run(2_000_000, Some(100_000));
    assert!(mild.table().starts_with("self%") && mild.table().contains("10.0% of the CPU time"));
    assert!(!mild.flame_graph().contains("distorted"));

    let hint = match cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        true => "for true times use `ringtrace profile`",
        false => "`ringtrace profile` gives true times, on Linux on x86-64",
    };
    let warning =
        &format!("the times are distorted, as the timers took about 50.4% of the CPU time; {hint}");
    let costly = profile_of_run(2_000_000, Some(20_000));
    let (table, svg) = (costly.table(), costly.flame_graph());
    assert!(
        table.starts_with(&format!("ringtrace: {warning}\nself%")),
        "{table}"
    );
    // A long warning is wrapped.
    for part in [&warning[..70], "app '&lt;in&gt; put'"] {
        assert!(svg.contains(part), "{part}");
    }
}

#[test]
fn shares_never_sum_past_the_whole() {
    let table = profile_of_run(1, None).table();
    assert!(table.contains("50.0%  500µs"), "{table}");
}

#[test]
fn at_a_limit_on_paths_only_known_and_outermost_calls_have_one() {
    let mut builder: ProfileBuilder = ProfileBuilder::default();
    let [a, b] = ["a", "b"].map(|name| builder.function(name, "", 0));
    let outer = builder.path_within(2, None, a);
    let inner = builder.path_within(2, outer, b).unwrap();
    assert_eq!(builder.path_within(2, Some(inner), a), None);
    assert_eq!(builder.path_within(2, outer, b), Some(inner));
    assert!(builder.path_within(2, None, b).is_some());
}

/// Each box as its tooltip, left edge, width and height above the bottom.
fn boxes(svg: &str) -> Vec<(String, f64, f64, f64)> {
    let document = roxmltree::Document::parse(svg).unwrap();
    assert_eq!(
        document
            .descendants()
            .filter(|node| node.has_tag_name("script"))
            .count(),
        1
    );
    let found = document
        .descendants()
        .filter(|node| node.attribute("class") == Some("box"));
    let mut bottom = None;
    let read = |group: roxmltree::Node| {
        let (title, rect) = (
            group.first_child().unwrap(),
            group.children().nth(1).unwrap(),
        );
        let [x, y, width] =
            ["x", "y", "width"].map(|key| rect.attribute(key).unwrap().parse::<f64>().unwrap());
        let [left, base, whole] = *bottom.get_or_insert([x, y, width]);
        let percent = |length: f64| (length / whole * 100.0).round();
        (
            title.text().unwrap().to_owned(),
            percent(x - left),
            percent(width),
            (base - y) / 18.0,
        )
    };
    found.map(read).collect()
}

#[test]
fn each_path_is_one_box_above_its_caller_and_as_wide_as_its_time() {
    let mut found = boxes(&profile().flame_graph());
    found.sort_by(|a, b| (a.3, a.1).partial_cmp(&(b.3, b.1)).unwrap());
    let awkward = format!("{}\n100µs, 1 call, 5.0%", AWKWARD.replace('\0', r"\u{0}"));
    let expected = [
        ("all\n1.00ms, 50.0%", 0.0, 100.0, 0.0),
        ("main\n1.00ms, 1 call, 50.0%", 0.0, 100.0, 1.0),
        ("parse\n300µs, 1 call, 15.0%", 0.0, 30.0, 2.0),
        ("walk\n600µs, 500 calls, 30.0%", 30.0, 60.0, 2.0),
        (&awkward, 0.0, 10.0, 3.0),
        ("parse\n100µs, 1 call, 5.0%", 30.0, 10.0, 3.0),
    ];
    assert_eq!(
        found,
        expected.map(|(tip, x, width, level)| (tip.to_owned(), x, width, level))
    );
}

#[test]
fn an_empty_profile_and_a_very_deep_one_are_still_pictures() {
    assert_eq!(boxes(&Profile::default().flame_graph()).len(), 1);
    let mut builder: ProfileBuilder = ProfileBuilder::default();
    (0..100_000).fold(None, |caller, depth| {
        let function = builder.function(&depth.to_string(), "", 0);
        let path = builder.path(caller, function);
        builder.add(path, 1, 1);
        Some(path)
    });
    let svg = builder.finish(Origin::Spans).flame_graph();
    assert_eq!(boxes(&svg).len(), 1025);
    assert!(svg.contains("98976 paths too narrow or too deep"));
}

#[test]
#[ignore = "needs Chromium: sh tools/viewers/setup.sh --browser"]
fn in_a_browser_a_click_zooms_and_a_search_highlights() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("flame.svg");
    std::fs::write(&file, profile().flame_graph()).unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tools/viewers/flame.mjs");
    let steps = [
        "click=walk",
        "reset",
        "search=PARSE",
        "search=<T as",
        "escape",
        "click=walk",
        "resize=1900",
    ];
    let output = Command::new("node")
        .arg(script)
        .arg(&file)
        .args(steps)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );

    let states = String::from_utf8(output.stdout).unwrap();
    let states: Vec<serde_json::Value> = states.lines().map(|line| line.parse().unwrap()).collect();
    let [loaded, zoomed, reset, parse, awkward, cleared, _, resized] = &states[..] else {
        panic!("{states:?}");
    };
    assert_eq!(loaded["boxes"].as_array().unwrap().len(), 6);
    let expected = serde_json::json!([["all", 100], ["main", 100], ["walk", 100], ["parse", 17]]);
    assert_eq!(zoomed["boxes"], expected);
    assert_eq!(reset, loaded);
    assert_eq!(parse["matched"], "2 matches, 20.0%");
    assert_eq!(parse["highlighted"], serde_json::json!(["parse", "parse"]));
    assert_eq!(awkward["matched"], "1 match, 5.0%");
    assert_eq!(cleared, loaded);
    assert_eq!([&loaded["width"], &resized["width"]], [1380, 1880]);
    assert_eq!(resized["boxes"], expected);
}
