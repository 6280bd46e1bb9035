use serde_json::json;

use crate::support::*;

#[test]
fn drops_and_open_spans_are_named_by_thread_and_pass() {
    let events = [
        thread_name("main"),
        event("B", "wait", 1.0),
        on(2, dropped(4.0, 7)),
    ];
    assert_eq!(
        Folder::with(&events)
            .succeed("check --strict in.json")
            .stdout,
        "in.json: 3 events, 1 span, 3.00µs long
thread main (1:1): 1 span never ended
  wait, since ts 1.000, for 3.00µs
thread 1:2: 7 events dropped
ok
"
    );
}

#[test]
fn a_malformed_file_fails_with_the_cause() {
    let (folder, a) = (Folder::new(), span("a", 0.0, 9.0));
    let second = |keys: &str| format!(r#"[{a},{{"pid":1,"tid":1,{keys}}}]"#);
    for (text, cause) in [
        (format!("[{a}"), "no closing bracket"),
        (format!("[{a},]"), "trailing comma"),
        (format!("[{a}{a}]"), "missing or doubled comma"),
        (format!("[{a},{{\"na"), "cut short"),
        (format!("[{a},{{\"ts\":1}}]"), "without `ph`"),
        (format!("[{a}]\0\0"), "NUL"),
        (format!("[{a}][{a}]"), "one trace follows another"),
        (format!("[{a},???,{a}]"), "damaged"),
        (second(r#""ph":"i""#), "usable `ts`"),
        (second(r#""ph":"X","ts":1,"dur":-1"#), "`dur` is negative"),
        (second(r#""ph":"X","ts":1,"dur":"long""#), "no number"),
        (second(r#""ph":"E","ts":5"#), "ends no span"),
        (second(r#""ph":"C","ts":5,"args":{"v":NaN}"#), "NaN"),
        (
            second(r#""ph":"i","ts":5,"name":"C:\data""#),
            "unknown escape",
        ),
    ] {
        folder.write("in.json", &text);
        let outcome = folder.run("check in.json");
        assert_eq!(outcome.code, 1, "{text}");
        let mut errors = outcome
            .stdout
            .lines()
            .filter(|line| line.starts_with("error: "));
        assert!(
            errors.any(|line| line.contains(cause)),
            "{text}: {}",
            outcome.stdout
        );
    }
}

#[test]
fn each_viewer_rule_is_a_warning() {
    let changed = |keys| vec![with(span("a", 0.0, 9.0), keys)];
    let counter = |args| with(event("C", "c", 1.0), json!({ "args": args }));
    let interleaved = [("B", 1, 0.0), ("B", 2, 1.0), ("E", 1, 2.0)]
        .map(|(ph, tid, ts)| on(tid, event(ph, "a", ts)));
    for (events, rule) in [
        (vec![], "no events"),
        (changed(json!({ "name": "dir\\" })), "a string ends in"),
        (changed(json!({ "ts": 1.7e15 })), "Unix time"),
        (changed(json!({ "ts": -1 })), "negative"),
        (changed(json!({ "pid": null })), "is missing"),
        (changed(json!({ "tid": 0 })), "threads may merge"),
        (changed(json!({ "args": { "n": u64::MAX } })), "above 2^63"),
        (
            changed(json!({ "args": { "n": 0.1 + 0.2 } })),
            "long decimal",
        ),
        (changed(json!({ "cname": "x" })), "`cname`"),
        (
            vec![span("a", 0.0, 9.0), span("b", 0.0, 1.0)],
            "at the same time",
        ),
        (
            vec![
                event("B", "a", 0.0),
                with(event("E", "", 1.0), json!({ "name": null })),
            ],
            "without a name",
        ),
        (interleaved.into(), "lies between"),
        (vec![event("i", "a", 0.0)], "without `s`"),
        (
            vec![counter(json!({ "x": 1 })), counter(json!({ "y": 1 }))],
            "series change",
        ),
        (vec![arrow("s", 0.0, 1)], "lies in no span"),
    ] {
        let folder = Folder::with(&events);
        let text = folder.succeed("check in.json").stdout;
        assert_has(&text, rule);
        assert_has(&text, "well formed, with 1 warning\n");
        assert_eq!(folder.run("check --strict in.json").code, 1);
    }
}

#[test]
fn an_empty_object_at_the_end_is_sound() {
    let folder = Folder::with(&[span("a", 1.0, 2.0), json!({})]);
    assert_eq!(folder.succeed("check in.json").stderr, "");
}
