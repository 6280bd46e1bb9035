//! Parquet from the rotated segments of several real processes, queried by real engines.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::time::Duration;

use crate::common::{Program, listing, program, text};
use ringtrace::{Stream, WhenFull, instant, span};
use serde_json::{Value, json};

const TOOLS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tools/engines");
const REQUESTS: u64 = 800;
/// The host, the release and the path of each process.
const PROCESSES: [[&str; 3]; 3] = [
    ["a", "1.4", "a/t.json"],
    ["b c", "1.5", "b/t.json"],
    ["a", "1.5", "c/t.pftrace"],
];

fn serve(release: &str) {
    let _worker = span("worker");
    for number in 0..REQUESTS {
        let _request = span!("request", route = ["/a", "/b"][number as usize % 2]);
        (0..3).for_each(|_| drop(span!("query", cat = "db")));
        if release == "1.5" && number % 100 == 0 {
            let _query = span!("query", cat = "db");
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

fn fleet() -> (Program, Vec<String>) {
    let fleet = program(|case| {
        let [_, release, path] = PROCESSES[case.parse::<usize>().unwrap()];
        let stream = Stream::builder(path).rotate(6000, 1000).gzip(case == "1");
        stream.when_full(WhenFull::Wait).start().unwrap();
        instant!("start", release);
        std::mem::forget(span("main"));
        std::thread::scope(|scope| {
            scope.spawn(|| serve(release));
            serve(release);
        });
    });
    for (case, [host, ..]) in PROCESSES.into_iter().enumerate() {
        let output = fleet
            .command(&case.to_string())
            .env("RINGTRACE_HOST", host)
            .output();
        assert!(output.unwrap().status.success());
    }
    let in_folder = |folder| {
        listing(fleet.path(folder))
            .into_iter()
            .map(move |name| format!("{folder}/{name}"))
    };
    let files = Vec::from_iter(["a", "b", "c"].into_iter().flat_map(in_folder));
    assert!(files.len() > 200, "{}", files.len());
    (fleet, files)
}

#[track_caller]
fn succeed(fleet: &Program, command: &mut Command) -> Vec<u8> {
    let output = command.current_dir(fleet.path("")).output().unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    output.stdout
}

fn ringtrace(fleet: &Program, arguments: &[&str], files: &[String]) -> Vec<u8> {
    succeed(
        fleet,
        Command::new(env!("CARGO_BIN_EXE_ringtrace"))
            .args(arguments)
            .args(files),
    )
}

fn query(fleet: &Program, engine: &str, path: &str, queries: &[&str]) -> Vec<Vec<Value>> {
    let mut python = Command::new("python3");
    python
        .args([&format!("{TOOLS}/query.py"), engine, path])
        .args(queries);
    serde_json::from_slice(&succeed(fleet, &mut python)).unwrap()
}

/// `TEST_ENGINE=spark` runs the same in Spark.
fn engines() -> Vec<String> {
    let names = std::env::var("TEST_ENGINE").unwrap_or("duckdb pyarrow pandas polars".into());
    names.split(' ').map(str::to_owned).collect()
}

#[test]
#[ignore = "needs tools/engines/setup.sh"]
fn an_engine_gives_the_calls_and_self_times_of_report() {
    let (fleet, files) = fleet();
    let report: Value =
        serde_json::from_slice(&ringtrace(&fleet, &["report", "--json"], &files)).unwrap();
    let rows = report["functions"].as_array().unwrap().iter();
    let expected =
        Vec::from_iter(rows.map(|row| json!([row["name"], row["calls"], row["self_ns"]])));
    assert!(
        expected
            .iter()
            .any(|row| row[0] == "request" && row[1] == 6 * REQUESTS)
    );

    ringtrace(&fleet, &["convert", "-o", "all.parquet"], &files);
    // As beside a running stream: the segments come a few at a time, and the old ones go.
    fs::create_dir(fleet.path("later")).unwrap();
    let hidden = |file: &String| fleet.path(&format!("later/{}", file.replace('/', "-")));
    files
        .iter()
        .for_each(|file| fs::rename(fleet.path(file), hidden(file)).unwrap());
    for from in (0..files.len()).step_by(25) {
        let present = &files[from.saturating_sub(2)..files.len().min(from + 25)];
        files[from..]
            .iter()
            .take(25)
            .for_each(|file| fs::rename(hidden(file), fleet.path(file)).unwrap());
        ringtrace(&fleet, &["convert", "-o", "warehouse/"], present);
    }
    assert_eq!(listing(fleet.path("warehouse")), ["host=a", "host=b%20c"]);

    let manual = include_str!("../../../docs/parquet.md")
        .split("```sql")
        .skip(1);
    let manual = Vec::from_iter(manual.map(|block| block.split("```").next().unwrap()));
    let orphans =
        "select count(*) from spans child left join spans parent on parent.id = child.parent_id
        where child.depth > 0 and (parent.id is null or parent.depth != child.depth - 1)";
    let by_host =
        "select host, count(*) from spans where name = 'request' group by host order by host";
    let rows = "select name, count(*), sum(self_ns) from spans where kind = 'span' group by name order by 3 desc";
    for (engine, path) in engines()
        .iter()
        .flat_map(|it| [(it, "all.parquet"), (it, "warehouse")])
    {
        let results = query(&fleet, engine, path, &[manual[0], rows, orphans, by_host]);
        assert_eq!(
            (&results[0], &results[1]),
            (&expected, &expected),
            "{engine} on {path}"
        );
        assert_eq!(
            json!(results[2..]),
            json!([[[0]], [["a", 4 * REQUESTS], ["b c", 2 * REQUESTS]]]),
            "{engine} on {path}"
        );
    }

    let [by_route, slowest, releases] = &query(&fleet, "duckdb", "warehouse", &manual[1..])[..]
    else {
        panic!("the manual has another query");
    };
    let calls = BTreeMap::from_iter(
        by_route
            .iter()
            .map(|row| (format!("{} {}", row[0], row[1]), row[2].as_u64())),
    );
    assert_eq!((calls.len(), calls[r#""/b" "b c""#]), (4, Some(REQUESTS)));
    assert!(slowest.len() == 10 && slowest.iter().all(|row| row[0].as_f64() >= Some(20.0)));
    let query = releases.iter().find(|row| row[0] == "query").unwrap();
    assert!(
        query[1].as_f64() > Some(0.0) && query[2].as_f64() > Some(60_000.0),
        "{query}"
    );
}
