//! `ringtrace profile`, on real projects.

#[path = "../../../../tests/common/confine.rs"]
mod confine;
mod counts;
mod optimising;
mod times;

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::project::{Outcome, Project, outcome, success};

/// What `ringtrace report --json` says about a saved profile.
struct Report(Value);

impl Project {
    /// `ringtrace profile --counts`, which saves to `out.pprof`.
    fn profile(&self, arguments: &str) -> Command {
        let _ = fs::remove_file(self.root.join("out.pprof"));
        self.ringtrace(&format!("profile -q --counts --save out.pprof {arguments}"))
    }

    fn report(&self, options: &str) -> Report {
        let json = success(&mut self.ringtrace(&format!("report out.pprof --json {options}")));
        Report(serde_json::from_str(&json.stdout).unwrap())
    }

    #[track_caller]
    fn profiled(&self, arguments: &str) -> (Outcome, Report) {
        (success(&mut self.profile(arguments)), self.report(""))
    }
}

impl Report {
    fn rows(&self) -> &[Value] {
        self.0["functions"].as_array().unwrap()
    }

    /// The one row with this name, or null.
    #[track_caller]
    fn row(&self, name: &str) -> &Value {
        let mut rows = self.rows().iter().filter(|row| row["name"] == name);
        let row = rows.next().unwrap_or(&Value::Null);
        assert_eq!(rows.next(), None, "{:#}", self.0);
        row
    }

    #[track_caller]
    fn assert_calls(&self, expected: &[(&str, u64)]) {
        for &(name, calls) in expected {
            assert_eq!(self.row(name)["calls"], calls, "{name} in {:#}", self.0);
        }
    }
}

#[test]
fn tests_benchmarks_and_examples_are_profiled() {
    let manifest = "[[bench]]\nname = 'speed'\nharness = false";
    let project = Project::new("kinds", manifest, "fn main() {}");
    let library = format!("pub {}#[test]\nfn unit() {{ fib(2); }}", crate::FIB);
    project.write("src/lib.rs", &library);
    project.write("examples/demo.rs", "fn main() { kinds::fib(3); }");
    let tests = "#[test]\nfn good() { kinds::fib(4); }\n#[test]\nfn bad() { panic!() }";
    project.write("tests/outer.rs", tests);
    let bench =
        r#"fn main() { kinds::fib(5); print!("{}", std::env::var("CRITERION_HOME").unwrap()) }"#;
    project.write("benches/speed.rs", bench);
    for (options, calls) in [
        ("--lib", 3),
        ("--example demo", 5),
        ("--test outer -- good", 9),
    ] {
        project
            .profiled(options)
            .1
            .assert_calls(&[("kinds::fib", calls)]);
    }
    let (bench, report) = project.profiled("--bench speed");
    report.assert_calls(&[("kinds::fib", 15)]);
    assert!(
        bench.stdout.ends_with("ringtrace/criterion"),
        "{}",
        bench.stdout
    );

    let failed = outcome(&mut project.profile("--test outer"), "");
    assert_eq!(failed.status.code(), Some(101));
    project.report("").assert_calls(&[("outer::bad", 1)]);

    let (both, first) = project.profiled("--lib --test outer -- --skip bad");
    first.assert_calls(&[("kinds::unit", 1)]);
    both.assert_says("/out-outer-");
}

#[test]
fn each_run_is_saved_and_says_when_it_was_too_short() {
    let project = Project::new(
        "brief",
        "",
        &format!("{}fn main() {{ fib(5); }}", crate::FIB),
    );
    let saved = |arguments| {
        let run = success(&mut project.ringtrace(arguments));
        run.assert_says("too short to rank");
        let (_, path) = run.stderr.split_once("saved the profile to ").unwrap();
        path.lines().next().unwrap().to_owned()
    };
    let first = saved("profile --counts --flame");
    assert!(
        first.contains("target/ringtrace/profiles/brief."),
        "{first}"
    );
    assert!(project.read("flame.svg").contains("brief"));
    // A profile that cannot go where it should is not lost.
    let second = saved("profile --counts --save Cargo.toml/out.pprof");
    assert_ne!(first, second);
    for path in [first, second] {
        assert!(
            success(project.ringtrace("report").arg(path))
                .stdout
                .contains(" 15  brief::fib (src/main.rs:1)")
        );
    }

    let refused = outcome(
        &mut project.ringtrace("profile --target wasm32-unknown-unknown"),
        "",
    );
    refused.assert_says("the target is wasm32-unknown-unknown; try `ringtrace run`");
}

/// A counter moves the columns after it, so the program can tell whether it was rewritten.
#[test]
fn the_build_is_untouched_unless_counts_are_asked_for() {
    let project = Project::new("untouched", "", r#"fn main() { print!("{}", column!()) }"#);
    let run =
        |options| success(&mut project.ringtrace(&format!("profile --save out.pprof {options}")));
    for options in ["--counts", "--allocations", "--no-counts --counts"] {
        let counted = run(options);
        assert_ne!(counted.stdout, "26", "{options}");
        counted.assert_says("a build with counters");
        project.report("").assert_calls(&[("untouched::main", 1)]);
    }
    for options in ["--counts --no-counts", ""] {
        assert_eq!(run(options).stdout, "26", "{options}");
        assert_eq!(project.report("").0["counts_calls"], false);
    }
    let gate = &mut project.ringtrace("diff out.pprof out.pprof --fail-above calls=1%");
    outcome(gate, "").assert_says("`ringtrace profile --counts`");
}

#[test]
fn the_programs_arguments_are_kept_only_if_asked() {
    let main = "fn main() { let start = std::time::Instant::now(); while start.elapsed().as_millis() < 50 {} }";
    let project = Project::new("secretive", "", main);
    for (option, is_kept) in [("", false), ("--keep-args", true)] {
        for command in ["profile --save p.pprof", "run"] {
            success(
                &mut project.ringtrace(&format!("{command} {option} --flame f.svg -- hunter2")),
            );
            assert_eq!(
                project.read("f.svg").contains("hunter2"),
                is_kept,
                "{command}"
            );
        }
        let saved = std::fs::File::open(project.root.join("p.pprof")).unwrap();
        let mut bytes = Vec::new();
        std::io::copy(&mut flate2::read::GzDecoder::new(saved), &mut bytes).unwrap();
        assert_eq!(String::from_utf8_lossy(&bytes).contains("hunter2"), is_kept);
    }
}
