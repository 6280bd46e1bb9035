//! What someone does who makes a program faster: repeated runs, lines, the cost of memory and of one call.

use std::fs::File;

use crate::project::{Project, outcome, success};

/// A loop in the body of the function around it.
const SPIN: &str = "let mut x = 1_u64; for n in 0..ROUNDS { x = (x ^ x >> 9).wrapping_mul(37) ^ n } std::hint::black_box(x);";

fn spin(rounds: &str) -> String {
    SPIN.replace("ROUNDS", rounds)
}

#[test]
fn counts_come_from_one_run_and_times_from_untouched_ones() {
    // A counter moves the columns after it.
    let main = format!(
        "fn is_untouched() -> bool {{ column!() == 29 }}
        fn busy() {{ {} }}
        fn main() {{ busy(); print!(\"{{}}{{}} \", std::io::read_to_string(std::io::stdin()).unwrap(), is_untouched()) }}",
        spin("50_000_000")
    );
    let project = Project::new("repeated", "", &main);
    project.write("input", "untouched:");
    let mut command = project.profile("--runs 3");
    let run = command
        .stdin(File::open(project.root.join("input")).unwrap())
        .output()
        .unwrap();
    let (stdout, stderr) = (
        String::from_utf8(run.stdout).unwrap(),
        String::from_utf8(run.stderr).unwrap(),
    );
    assert_eq!(
        stdout,
        "untouched:false ".to_owned() + &"untouched:true ".repeat(3),
        "{stderr}"
    );
    assert!(
        stderr.contains("mean of 3 runs") && !stderr.contains("a build with counters"),
        "{stderr}"
    );
    let report = project.report("");
    report.assert_calls(&[("repeated::busy", 1)]);
    assert!(report.0["runs"] == 3 && report.row("repeated::busy")["self_ns"] != 0);
    let diff = success(&mut project.ringtrace("diff out.pprof out.pprof")).stdout;
    assert!(
        diff.contains("3 runs of repeated") && diff.contains("the spread between runs"),
        "{diff}"
    );

    let again = outcome(&mut project.ringtrace("profile --counts --runs 1"), "");
    assert!(
        again.status.success() && !again.stderr.contains("Compiling"),
        "{}",
        again.stderr
    );

    // A run that fails because of the one before is no part of the mean.
    let mut once = project.ringtrace("profile --save out.pprof --runs 5 --program mkdir -- made");
    let once = outcome(&mut once, "");
    once.assert_says("it has only 1 run of 5");
    assert!(!once.status.success() && project.report("").0["runs"] == 1);
    outcome(&mut project.ringtrace("profile --program Cargo.toml"), "")
        .assert_says("Permission denied");
    outcome(&mut project.ringtrace("profile --program sh --bin x"), "")
        .assert_says("nothing is built");
}

#[test]
fn a_benchmark_of_fixed_length_is_compared_by_the_call() {
    let main = format!(
        "#[inline(never)] fn parse(rounds: u64) {{ {} }}
        fn main() {{
            let mut words = std::env::args().skip(1).map(|it| it.parse::<u64>().unwrap());
            let (rounds, calls) = (words.next().unwrap(), words.next().unwrap());
            for _ in 0..calls {{ parse(rounds) }}
        }}",
        spin("rounds")
    );
    let project = Project::new("benchmark", "", &main);
    success(&mut project.ringtrace("profile --counts --save slow.pprof -- 40000 10000"));
    success(&mut project.ringtrace("profile --counts --save fast.pprof -- 10000 40000"));
    let gate = |files: &str| {
        outcome(
            &mut project.ringtrace(&format!("diff {files} --fail-above calls=0%,time=10%")),
            "",
        )
    };
    gate("slow.pprof fast.pprof").assert_says("calls grew from 10,000 to 40,000");
    let gain = gate("slow.pprof fast.pprof --per parse");
    let row = gain
        .stdout
        .lines()
        .find(|line| line.ends_with("benchmark::parse"))
        .expect(&gain.stdout);
    let change: f64 = row
        .split_whitespace()
        .nth(3)
        .unwrap()
        .trim_end_matches('%')
        .parse()
        .expect(row);
    assert!(
        gain.status.success() && (-88.0..-50.0).contains(&change),
        "{}{}",
        gain.stdout,
        gain.stderr
    );
    let loss = gate("fast.pprof slow.pprof --per parse");
    loss.assert_says("benchmark::parse: time grew");
    assert!(!loss.stderr.contains("calls grew"), "{}", loss.stderr);
    gate("slow.pprof fast.pprof --per prase").assert_says("close names: benchmark::parse");
}

#[test]
fn a_functions_lines_have_their_shares() {
    let main = format!(
        "#[macro_use] mod macros;\n#[inline(never)]\nfn work() {{\n    {}\n    // Nothing.\n    {}\n    elsewhere!();\n}}\nfn main() {{ work() }}",
        spin("300_000_000"),
        spin("100_000_001"),
    );
    let project = Project::new("lined", "", &main);
    project.write(
        "src/macros.rs",
        &format!(
            "\nmacro_rules! elsewhere {{ () => {{ {} }} }}",
            spin("100_000_002")
        ),
    );
    success(&mut project.profile("--no-counts"));
    let report = project.report("--lines work");
    let share = |file: &str, line: u32| {
        let lines = report.0["lines"].as_array().unwrap().iter();
        let nanos: f64 = lines
            .filter(|it| it["file"] == file && it["line"] == line)
            .map(|it| it["self_ns"].as_f64().unwrap())
            .sum();
        nanos / report.row("lined::work")["self_ns"].as_f64().unwrap()
    };
    for (file, line, expected) in [
        ("src/main.rs", 4, 0.6),
        ("src/main.rs", 6, 0.2),
        ("src/macros.rs", 2, 0.2),
    ] {
        assert!(
            (share(file, line) - expected).abs() < 0.15,
            "{}",
            report.0["lines"]
        );
    }
    let text = || success(&mut project.ringtrace("report out.pprof --lines work")).stdout;
    assert!(
        text().contains("5      // Nothing.\n") && text().contains("8  }\n"),
        "{}",
        text()
    );
    project.write("src/main.rs", &format!("\n{main}"));
    assert!(
        text().contains("src/main.rs has changed") && !text().contains("Nothing"),
        "{}",
        text()
    );
}

#[test]
fn memory_has_rows_of_its_own_and_so_has_c_code() {
    let main = "use std::hint::black_box;
        unsafe extern \"C\" { safe fn in_c(rounds: u64) -> u64; }
        #[inline(never)] fn churn() { for _ in 0..300 { black_box(Vec::from_iter((0..30_000).map(Box::new))); } }
        #[inline(never)] fn copy(to: &mut [u8], from: &[u8]) { for _ in 0..3000 { black_box(&mut *to).copy_from_slice(from); } }
        fn main() { churn(); copy(&mut vec![0; 1 << 20], &vec![1; 1 << 20]); black_box(in_c(100_000_000)); }";
    let project = Project::new("churning", "", main);
    project.write("in_c.c", "unsigned long in_c(unsigned long n) { unsigned long x = 1; while (n--) x = (x ^ x >> 9) * 37 ^ n; return x; }");
    let build = r#"fn main() {
        let object = std::env::var("OUT_DIR").unwrap() + "/in_c.o";
        assert!(std::process::Command::new("cc").args(["-O2", "-c", "in_c.c", "-o", &object]).status().unwrap().success());
        println!("cargo::rustc-link-arg={object}");
    }"#;
    project.write("build.rs", build);
    success(&mut project.profile("--no-counts")).assert_says("within these rows: malloc");
    let report = project.report("--frames memory");
    let nanos = |name, key: &str| report.row(name)[key].as_f64().unwrap_or(0.0);
    let memory = nanos("[malloc]", "total_ns") + nanos("[free]", "total_ns");
    assert!(
        memory > 0.6 * nanos("churning::churn", "total_ns"),
        "{:#}",
        report.0
    );
    assert!(
        nanos("[drop]", "total_ns") > 0.8 * nanos("[free]", "total_ns"),
        "{:#}",
        report.0
    );
    assert!(
        nanos("[memcpy]", "total_ns") > 0.8 * nanos("churning::copy", "total_ns"),
        "{:#}",
        report.0
    );
    assert!(nanos("in_c", "self_ns") > 50e6, "{:#}", report.0);
}

#[test]
fn the_users_runner_still_runs_the_program() {
    let main = format!(
        "fn main() {{ {} for name in [\"WHO\", \"PATH\"] {{ println!(\"{{}}\", std::env::var(name).unwrap()) }} }}",
        spin("20_000_000")
    );
    let project = Project::new("wrapped", "", &main);
    let variable = "CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER";
    for (config, from_environment, who) in [
        (
            "x86_64-unknown-linux-gnu.runner = 'env WHO=string'",
            None,
            "string",
        ),
        (
            "x86_64-unknown-linux-gnu.runner = ['env', 'WHO=a list']",
            None,
            "a list",
        ),
        ("'cfg(unix)'.runner = 'env WHO=cfg'", None, "cfg"),
        (
            "'cfg(unix)'.runner = 'false'",
            Some("env WHO=variable"),
            "variable",
        ),
    ] {
        project.write(".cargo/config.toml", &format!("[target]\n{config}"));
        let run = success(
            project
                .profile("")
                .envs(from_environment.map(|it| (variable, it))),
        );
        assert!(
            run.stdout.starts_with(&format!("{who}\n")) && !run.stdout.contains(".injected/runner"),
            "{}",
            run.stdout
        );
        let report = project.report("");
        report.assert_calls(&[("wrapped::main", 1)]);
        assert_eq!(report.rows()[0]["name"], "wrapped::main");
    }
    let mut inline = project.profile("--config target.x86_64-unknown-linux-gnu.runner='env'");
    outcome(&mut inline, "").assert_says("cannot take a runner from --config");
}

#[test]
fn it_is_a_subcommand_of_cargo() {
    let project = Project::new("subcommand", "", "fn main() { std::process::exit(3) }");
    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_cargo-ringtrace"))
        .parent()
        .unwrap();
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    let run = outcome(project.cargo("ringtrace profile -q").env("PATH", path), "");
    run.assert_says("saved the profile");
    assert_eq!(run.status.code(), Some(3));
}

#[test]
fn a_built_program_names_an_inlined_function_however_its_debug_information_is_kept() {
    let main = format!(
        "#[inline(always)] fn hot() {{ {} }}\nfn main() {{ hot() }}",
        spin("100_000_000")
    );
    let project = Project::new("built", "", &main);
    let profile = |options: &str| {
        let words = format!("profile --save out.pprof --program target/release/built {options}");
        let run = success(&mut project.ringtrace(&words));
        (project.report("").rows()[0].clone(), run.stderr)
    };
    for (debug, split) in [
        ("line-tables-only", "off"),
        ("1", "unpacked"),
        ("2", "packed"),
    ] {
        let mut build = project.cargo("build --release --target-dir target");
        success(
            build
                .env("CARGO_PROFILE_RELEASE_DEBUG", debug)
                .env("CARGO_PROFILE_RELEASE_SPLIT_DEBUGINFO", split),
        );
        let (row, _) = profile("");
        assert!(
            row["name"].as_str().unwrap().ends_with("::hot") && row["file"] == "src/main.rs",
            "{row}"
        );
    }
    std::fs::rename(
        project.root.join("target/release/built.dwp"),
        project.root.join("moved.dwp"),
    )
    .unwrap();
    assert_eq!(profile("--debug-file moved.dwp").0["name"], "built::hot");
    let (row, stderr) = profile("--debug-file Cargo.toml");
    assert_eq!(row["name"], "built::main");
    assert!(
        stderr.contains("its .dwp file") && stderr.contains("Cargo.toml was not used"),
        "{stderr}"
    );
}
