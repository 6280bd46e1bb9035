//! The heap in files whose figures are known.

use serde_json::{Value, json};

use crate::support::*;

const MB: u64 = 1_000_000;

/// Each owner has its bytes, its deviations and the rest of its keys.
fn snapshot(ts: f64, samples: u64, owners: &[(u64, Value, Value)]) -> Value {
    let owner = |(bytes, deviations, keys): &(u64, Value, Value)| {
        with(
            json!({ "bytes": bytes, "deviations": deviations }),
            keys.clone(),
        )
    };
    let args = json!({ "period": 100_000, "samples": samples, "ringtrace_bytes": 7 * MB, "owners": Vec::from_iter(owners.iter().map(owner)) });
    with(event("M", "ringtrace.heap", ts), json!({ "args": args }))
}

fn cache() -> Value {
    json!({ "spans": "insert\nrequest", "stack": "lru::put\napp::remember at src/cache.rs:12\napp::main at src/main.rs:3" })
}

fn startup() -> Value {
    json!({ "stack": "app::load at src/main.rs:9\napp::main at src/main.rs:2" })
}

#[test]
fn a_report_has_the_last_snapshot_by_owner_and_with_heap_the_largest_too() {
    let folder = Folder::with(&[
        span("request", 0.0, 900_000.0),
        snapshot(1.0, 10, &[(90 * MB, json!([]), startup())]),
        snapshot(
            2.0,
            20,
            &[
                (40 * MB, json!([[0, 600_000], [8, 800_000]]), cache()),
                (10 * MB, json!([]), startup()),
            ],
        ),
    ]);
    folder.succeed("convert in.json -o in.pftrace");
    for file in ["in.json", "in.pftrace"] {
        let owners = rows(
            &folder.report(file)["heap"],
            &["name", "live_bytes", "live_bytes_margin"],
        );
        assert_eq!(
            owners,
            json!([
                ["app::remember, in the span insert", 40 * MB, 2_010_000],
                ["app::load", 10 * MB, 0]
            ])
        );
    }
    let text = folder.succeed("report in.json").stdout;
    for part in [
        "80.0%  40.0MB   ±6%  app::remember",
        "an earlier snapshot has 90.0MB",
        "held about 7.00MB more",
        "from 900ms before",
    ] {
        assert_has(&text, part);
    }

    let paths = folder.report("in.json --heap --sort live_bytes");
    let paths = rows(
        &paths,
        &["name", "peak_bytes", "live_bytes", "total_live_bytes"],
    );
    for row in [
        json!(["lru::put", 0, 40 * MB, 40 * MB]),
        json!(["app::load", 90 * MB, 10 * MB, 10 * MB]),
        json!(["[span request]", 0, 0, 40 * MB]),
        json!(["[unknown span]", 0, 0, 10 * MB]),
    ] {
        assert!(paths.as_array().unwrap().contains(&row), "{row} in {paths}");
    }
    let lines = &folder.report("in.json --heap --frames workspace --lines remember")["lines"][0];
    assert_eq!(
        json!([lines["line"], lines["live_bytes"]]),
        json!([12, 40 * MB])
    );

    folder.succeed("convert in.json --from 1ms -o later.json");
    assert_has(
        &folder.fail("report later.json --heap"),
        "needs a ringtrace::Heap",
    );
}

#[test]
fn bytes_that_another_tool_has_saved_as_a_float_or_as_text_are_the_same() {
    for bytes in [json!(3e6), json!("3000000")] {
        let owner = (0, json!([]), json!({ "bytes": bytes }));
        let folder = Folder::with(&[snapshot(1.0, 10, &[owner])]);
        assert_eq!(folder.report("in.json")["heap"]["live_bytes"], 3 * MB);
    }
}

#[test]
fn lines_of_a_trace_have_their_text_only_within_a_function_of_that_name() {
    let folder = Folder::with(&[snapshot(1.0, 10, &[(MB, json!([]), startup())])]);
    std::fs::create_dir(folder.path("src")).unwrap();
    for (first, name, is_shown) in [
        (8, "load", true),
        (2, "load", false),
        (12, "load", false),
        (8, "loader", false),
    ] {
        let function = format!("pub fn {name}<T>() {{\n    read_all();\n}}\nconst OTHER: u8 = 0;");
        folder.write("src/main.rs", "\n".repeat(first - 1) + &function);
        let text = folder.succeed("report in.json --heap --lines load").stdout;
        assert_eq!(text.contains("9      read_all();\n"), is_shown, "{text}");
        assert_eq!(
            text.contains("src/main.rs has changed"),
            !is_shown,
            "{text}"
        );
    }
}

#[test]
fn a_small_growth_is_real_in_one_process_and_noise_between_two() {
    let folder = Folder::new();
    let old = snapshot(1.0, 1000, &[(1000 * MB, json!([[512, 50 * MB]]), cache())]);
    let new = snapshot(
        2.0,
        1100,
        &[(1030 * MB, json!([[64, 2 * MB], [512, 50 * MB]]), cache())],
    );
    folder.save("old.json", &[anchor(5), old]);
    folder.save("new.json", &[anchor(5), new.clone()]);
    folder.save("other.json", &[anchor(6), new]);
    for options in ["--top 5", "--heap --flame"] {
        let gate = |files| {
            folder.run(&format!(
                "diff {files} --fail-above live_bytes=1% {options}"
            ))
        };
        assert_has(
            &gate("old.json new.json").stderr,
            "live_bytes grew from 1.00GB to 1.03GB",
        );
        let noise = gate("old.json other.json");
        assert!(
            noise.code == 0 && noise.stdout.contains("~+30.0MB"),
            "{noise:?}"
        );
        assert_has(&gate("new.json old.json").stdout, " -30.0MB ±3.93MB");
    }
    folder.save(
        "larger.json",
        &[
            anchor(6),
            snapshot(1.0, 1000, &[(1160 * MB, json!([[512, 50 * MB]]), cache())]),
        ],
    );
    assert_has(
        &folder
            .succeed("diff old.json larger.json --fail-above live=5%")
            .stderr,
        "but that may be noise",
    );
    folder.succeed("diff old.json new.json --heap --flame");
    assert_has(&folder.text("flame.svg"), "was 1.00GB: +30.0MB, +3.0%\n");
}

#[test]
fn an_odd_snapshot_does_no_harm() {
    let odd = json!({ "spans": "\u{1b}[2J<b>", "stack": "\u{1b}[2Jf at :" });
    let huge = (i64::MAX as u64, json!([[-1, 1e300], 3, [0, i64::MAX]]), odd);
    let folder = Folder::with(&[
        with(
            event("M", "ringtrace.heap", 0.0),
            json!({ "args": { "owners": 7 } }),
        ),
        snapshot(
            1.0,
            0,
            &[
                huge.clone(),
                huge.clone(),
                huge,
                (0, json!(null), json!({ "stack": "" })),
            ],
        ),
    ]);
    for arguments in [
        "report in.json",
        "report in.json --heap --flame",
        "report in.json --json",
        "diff in.json in.json --heap --flame",
    ] {
        assert!(!folder.succeed(arguments).stdout.contains('\u{1b}'));
    }
    assert!(!folder.text("flame.svg").contains("<b>"));
}

#[test]
fn a_saved_profile_of_the_heap_reads_as_it_did() {
    let folder = Folder::new();
    folder.write("heap.pprof", include_bytes!("stored/v2-of-heap.pprof"));
    folder.write("time.pprof", include_bytes!("stored/v2.pprof"));
    let rows = rows(
        &folder.report("heap.pprof"),
        &["name", "peak_bytes", "peak_bytes_margin", "live_bytes"],
    );
    assert_eq!(
        rows[0],
        json!(["shop::open_session", 80_267_841, 53_903, 80_267_841])
    );
    assert_eq!(rows[2], json!(["shop::load_catalog", 2_400_000, 0, 0]));
    assert_has(
        &folder.run("diff time.pprof heap.pprof").stderr,
        "only one of",
    );
    assert_has(
        &folder.fail("report time.pprof --sort live_bytes"),
        "without --heap",
    );
}
