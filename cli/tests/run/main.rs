//! `ringtrace run` and `ringtrace build`, on real projects with the real cargo.

#[cfg(unix)]
mod open;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod profile;
mod project;

use std::fs;
use std::path::Path;

use project::{Project, outcome, scratch, success};
use serde_json::Value;

const FIB: &str =
    "fn fib(n: u32) -> u32 {\n    if n < 2 { n } else { fib(n - 1) + fib(n - 2) }\n}\n";

fn slices(project: &Project, file: &str, name: &str) -> usize {
    let events: Vec<Value> = serde_json::from_str(&project.read(file)).unwrap();
    let is_slice = |event: &&Value| event["ph"] == "X" && event["name"] == name;
    events.iter().filter(is_slice).count()
}

#[test]
fn an_awkward_workspace_behaves_the_same_and_is_counted_exactly() {
    let zoo = Project::fixture("zoo");
    let plain = outcome(&mut zoo.cargo("run -q -- a --top"), "hello\n");
    let timed = outcome(&mut zoo.ringtrace("run -q -- a --top"), "hello\n");
    assert_eq!(plain.status.code(), Some(42), "{}", plain.stderr);
    assert_eq!(timed.status.code(), Some(42), "{}", timed.stderr);
    assert_eq!(timed.stdout, plain.stdout);
    assert_eq!(timed.diagnostics(), plain.diagnostics());
    timed.assert_says(
        "6 skipped (1 const fn, 2 in macros, 2 in a global allocator, 1 that did not compile",
    );
    timed.assert_calls(&[
        ("main (src/main.rs:69)", 1),
        ("fib (src/main.rs:60)", 178),
        ("main::{{closure}} (src/main.rs:79)", 5),
        ("Shape::corners", 2),
        ("<Triangle as Shape>::sides", 1),
        ("<Square as Shape>::sides", 2),
        ("Square::area", 1),
        ("double (bare/src/lib.rs:7)", 2),
        ("parse (old/src/lib.rs:5)", 1),
        ("keywords (old/src/words/mod.rs:7)", 1),
        ("place (far away/placed.rs:1)", 1),
        ("generated", cfg!(unix).into()),
        ("fourteen", 0),
        ("coerces", 1),
        ("suspends", 1),
        ("opaque", 1),
        ("empty", 1),
    ]);

    let excluding = "run -q --exclude-fn <Square*sides --exclude-fn fib --exclude-fn nothing";
    let mut command = zoo.ringtrace(excluding);
    command.args(["--exclude-fn", "<Triangle as Shape>::sides"]);
    let timed = outcome(&mut command, "panic\n");
    assert_eq!(timed.status.code(), Some(101));
    timed.assert_says(
        &format!("{}:85:13", Path::new("src").join("main.rs").display()).replace('\\', "/"),
    );
    timed.assert_says("assertion failed: [1].iter().all(|n| *n == 2)");
    timed.assert_says("--exclude-fn \"nothing\" matches no function");
    timed.assert_calls(&[("fib", 0), ("<Triangle as", 0), ("Shape::corners", 2)]);
}

#[test]
fn edits_rebuild_and_diagnostics_are_the_compilers_own() {
    let main = "mod part;\nfn main() { let unused = 1; println!(\"{}\", part::fib(5)); }";
    let project = Project::new("edited", "", main);
    project.write("src/part.rs", &format!("pub {FIB}"));
    let plain = success(&mut project.cargo("run -q --release"));
    plain.assert_says("unused variable");
    for _built_then_fresh in 0..2 {
        let timed = success(&mut project.ringtrace("run -q"));
        assert_eq!(timed.diagnostics(), plain.diagnostics());
        timed.assert_calls(&[("fib", 15)]);
    }
    let again = success(&mut project.ringtrace("build"));
    assert!(!again.stderr.contains("Compiling"), "{}", again.stderr);

    fs::remove_file(project.root.join("src/part.rs")).unwrap();
    project.write("src/part/mod.rs", "pub fn fib(n: u32) -> u32 { n + 1 }");
    let built = success(&mut project.ringtrace("build"));
    let program = built.stdout.lines().last().unwrap();
    assert!(
        Path::new(program)
            .parent()
            .unwrap()
            .ends_with("ringtrace/release")
    );
    let timed = success(&mut project.command(program, ""));
    assert_eq!(timed.stdout, "6\n");
    timed.assert_calls(&[("fib (src/part/mod.rs:1)", 1)]);
    let off = success(project.command(program, "").env("PROFILE", "0"));
    assert_eq!(off.stderr, "");

    project.write("src/part/mod.rs", "pub fn fib(n: u32) -> u32 { n + \"1\" }");
    let plain = outcome(&mut project.cargo("run -q --release"), "");
    let timed = outcome(&mut project.ringtrace("run -q"), "");
    plain.assert_says("E0277");
    assert_eq!((timed.status, timed.stderr), (plain.status, plain.stderr));
}

#[test]
fn the_timeline_is_lossless_and_a_child_process_has_its_own() {
    let main = r#"fn main() {
        if std::env::args().len() > 1 {
            return println!("{} {}", fib(3), std::process::id());
        }
        std::env::set_current_dir("src").unwrap();
        fib(24);
        nap();
        let child = std::process::Command::new(std::env::current_exe().unwrap()).arg("child").status();
        assert!(child.unwrap().success());
    }
    fn nap() { std::thread::sleep(std::time::Duration::from_millis(250)) }"#;
    let project = Project::new("traced", "", &format!("{FIB}{main}"));
    let mut command = project.ringtrace("run --trace out.json --flame --top 1");
    let timed = success(command.env("RINGTRACE_FILE", project.root.join("not-ours.json")));
    assert_eq!(slices(&project, "out.json", "fib"), 150_049);
    let child = timed.stdout.split_whitespace().nth(1).unwrap();
    assert_eq!(slices(&project, &format!("out-{child}.json"), "fib"), 5);
    let megabytes = project.read("out.json").len() as f64 / 1e6;
    timed.assert_says(&format!("out.json ({megabytes:.1} MB)"));
    timed.assert_says("2 more");
    assert!(project.read("flame.svg").contains("nap"));
    assert!(!project.root.join("not-ours.json").exists());

    success(&mut project.ringtrace("run --trace out.json --min-duration 250ms"));
    assert_eq!(slices(&project, "out.json", "nap"), 1);
    assert!(slices(&project, "out.json", "fib") < 1000);
    success(&mut project.ringtrace("run --trace out.pftrace --min-duration 250ms"));
    for file in ["out.json", "out.pftrace"] {
        let report = success(&mut project.ringtrace(&format!("report {file}"))).stdout;
        assert!(report.contains("only spans of at least 250ms"), "{report}");
    }
}

#[test]
fn functions_of_one_name_are_told_apart_in_the_timeline() {
    let main = "mod json { pub fn parse() {} pub async fn load() {} }
        mod xml { pub fn parse() {} pub async fn load() {} }
        macro_rules! first { ($f:ident) => { pub fn $f() {} } }
        macro_rules! second { ($f:ident) => { pub fn $f() {} } }
        mod a { first!(made); first!(alone); } mod b { second!(made); }
        fn main() {
            let once = || json::parse();
            let twice = || xml::parse();
            (once(), twice(), twice(), left::open(), right::open(), fib(2));
            (a::made(), a::alone(), b::made());
            let mut context = std::task::Context::from_waker(std::task::Waker::noop());
            let _ = std::pin::pin!(xml::load()).poll(&mut context);
        }\n";
    let manifest = "[dependencies]\nleft.path = 'left'\nright.path = 'right'";
    let project = Project::new("namesakes", manifest, &format!("{main}{FIB}"));
    for name in ["left", "right"] {
        let package = format!("[package]\nname = '{name}'\nedition = '2021'");
        project.write(&format!("{name}/Cargo.toml"), &package);
        project.write(&format!("{name}/src/lib.rs"), "pub fn open() {}");
    }
    let timed = success(&mut project.ringtrace("run --trace out.json --flame"));
    let located = [
        ("parse (src/main.rs:1)", 1),
        ("parse (src/main.rs:2)", 2),
        ("load (src/main.rs:2)", 1),
        ("made (src/main.rs:4)", 1),
        ("main::{{closure}} (src/main.rs:7)", 1),
        ("main::{{closure}} (src/main.rs:8)", 2),
        ("open (left/src/lib.rs:1)", 1),
        ("open (right/src/lib.rs:1)", 1),
    ];
    timed.assert_calls(&located);
    assert!(!timed.stderr.contains(") (src"), "{}", timed.stderr);
    assert!(project.read("flame.svg").contains("main::{{closure}}\n"));

    let report = success(&mut project.ringtrace("report out.json --json"));
    let report: Value = serde_json::from_str(&report.stdout).unwrap();
    let rows = report["functions"].as_array().unwrap().iter();
    let mut rows: Vec<_> = rows
        .map(|row| {
            (
                row["name"].as_str().unwrap().replace('\\', "/"),
                row["calls"].as_u64().unwrap(),
            )
        })
        .collect();
    let short = [("main", 1), ("fib", 3), ("alone", 1), ("made", 1)];
    let expected = located.iter().chain(&short);
    let mut expected: Vec<_> = expected
        .map(|&(name, calls)| (name.to_owned(), calls))
        .collect();
    rows.sort();
    expected.sort();
    assert_eq!(rows, expected);
}

#[cfg(unix)]
#[test]
fn a_signal_reaches_the_program_which_reports_and_dies_of_it() {
    use std::io::{BufRead, BufReader};
    use std::os::unix::process::ExitStatusExt;
    use std::process::Stdio;

    const SIGTERM: i32 = 15;
    // `main` comes from a macro, so the profile starts at the first call.
    let main = r#"macro_rules! entry { ($f:ident) => { fn $f() { wait() } } }
        entry!(main);
        fn wait() { println!("ready"); std::thread::sleep(std::time::Duration::from_secs(60)) }"#;
    let project = Project::new("signalled", "", main);
    for arguments in ["run -q", "run -q --trace out.json"] {
        let mut command = project.ringtrace(arguments);
        let pipes = command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = pipes.spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        assert_eq!(stdout.lines().next().unwrap().unwrap(), "ready");
        success(
            project
                .command("sh", "-c")
                .arg(format!("kill {}", child.id())),
        );
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.signal(), Some(SIGTERM));
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(
            stderr.contains("trace written"),
            arguments.contains("--trace")
        );
        assert!(stderr.contains("wait (src/main.rs:3)"), "{stderr}");
    }
    assert!(project.read("out.json").contains("wait"));
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[test]
fn an_end_that_skips_the_report_is_explained() {
    let main = r#"use std::os::unix::process::CommandExt;
    unsafe extern "C" {
        safe fn daemon(keep_folder: i32, keep_streams: i32) -> i32;
        safe fn _exit(status: i32) -> !;
    }
    fn main() {
        let mut echo = std::process::Command::new("echo");
        match std::env::args().nth(1).unwrap().as_str() {
            "exec" => panic!("{}", echo.arg("next").exec()),
            "_exit" => _exit(7),
            "daemon" => assert_eq!(daemon(1, 1), 0),
            // The closure makes `std` fork and exec, which is no end of this process.
            _ => assert!(unsafe { echo.pre_exec(|| Ok(())) }.status().unwrap().success()),
        }
        fib(5);
    }"#;
    let manifest = "[profile.release]\nlto = true";
    let project = Project::new("sudden", manifest, &format!("{FIB}{main}"));
    let run = |how| {
        outcome(
            &mut project.ringtrace(&format!("run -q --trace out.json -- {how}")),
            "",
        )
    };
    let replaced = run("exec");
    assert_eq!(replaced.stdout, "next\n");
    replaced.assert_says("this process gets no table");
    let built = success(&mut project.ringtrace("build"));
    let mut unheard = project.command(built.stdout.trim_end(), "exec");
    let closed_pipe = std::io::pipe().unwrap().1;
    assert_eq!(
        unheard.stderr(closed_pipe).output().unwrap().stdout,
        b"next\n"
    );
    let ended = run("_exit");
    assert_eq!(ended.status.code(), Some(7));
    ended.assert_says("`_exit` skips");
    let detached = run("daemon");
    detached.assert_says("`daemon` skips");
    detached.assert_says("was forked, so it has no timeline");
    detached.assert_calls(&[("fib", 15)]);
    let spawned = run("spawn");
    assert!(
        spawned.status.success() && !spawned.stderr.contains("skips"),
        "{}",
        spawned.stderr
    );
}

#[test]
fn futures_nested_nearly_to_the_compilers_limit_still_build() {
    let manifest = "[dependencies]\nchain = { path = 'chain' }";
    let main = "fn main() {
        let task: &mut (dyn Future<Output = u32> + Send + Unpin) = &mut Box::pin(chain::link24());
        let mut context = std::task::Context::from_waker(std::task::Waker::noop());
        println!(\"{:?}\", std::pin::Pin::new(task).poll(&mut context));
    }";
    let project = Project::new("nested", manifest, main);
    project.write(
        "chain/Cargo.toml",
        "[package]\nname = 'chain'\nedition = '2021'",
    );
    let link = |n| {
        format!(
            "pub async fn link{}() -> u32 {{ link{n}().await + 1 }}\n",
            n + 1
        )
    };
    let links: String = (0..24).map(link).collect();
    project.write(
        "chain/src/lib.rs",
        &(links + "async fn link0() -> u32 { 0 }"),
    );
    let timed = success(&mut project.ringtrace("run --profile dev"));
    assert_eq!(timed.stdout, "Ready(24)\n");
    timed.assert_calls(&[("main", 1), ("link0", 1), ("link24", 1)]);
}

#[test]
fn a_project_keeps_its_own_settings() {
    let manifest = "[profile.release]\nlto = true\npanic = 'abort'\nstrip = true";
    let main = r#"fn main() { println!("{} {} {}", fib(5), cfg!(mine), env!("GREETING")) }"#;
    let project = Project::new("configured", manifest, &format!("{FIB}{main}"));
    let config = "build.rustflags = ['--cfg=mine', '--check-cfg=cfg(mine)', '-Dwarnings']
        build.target = 'host-tuple'
        build.build-dir = 'elsewhere'
        env.GREETING = 'hello'
        source.crates-io.replace-with = 'vendored'
        source.vendored.directory = 'vendor'";
    project.write(".cargo/config.toml", config);
    project.write("vendor/.keep", "");
    let timed = success(&mut project.ringtrace("run --offline"));
    assert_eq!(timed.stdout, "5 true hello\n");
    timed.assert_calls(&[("fib", 15)]);
    assert!(!project.root.join("elsewhere").exists());
}

#[test]
fn a_lockfile_that_the_project_keeps_elsewhere_is_left_alone() {
    let mut project = Project::new("locked", "", &format!("{FIB}fn main() {{ fib(5); }}"));
    // The runtime is to be built under this setting too.
    project.target = project.root.join("target");
    let config = "resolver.lockfile-path = 'locks/Cargo.lock'\nunstable.lockfile-path = true";
    project.write(".cargo/config.toml", config);
    // Before Rust 1.97 the setting is unstable.
    let run = |mut command: std::process::Command| success(command.env("RUSTC_BOOTSTRAP", "1"));
    run(project.cargo("generate-lockfile"));
    let before = project.read("locks/Cargo.lock");
    run(project.ringtrace("run --locked")).assert_calls(&[("fib", 15)]);
    if cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        run(project.ringtrace("profile --locked"));
    }
    assert_eq!(project.read("locks/Cargo.lock"), before);
}

#[test]
fn the_target_is_found_wherever_cargo_finds_it() {
    let project = Project::new("targeted", "", &format!("{FIB}fn main() {{ fib(5); }}"));
    let mut command = project.ringtrace("run --config build.target='host-tuple'");
    success(&mut command).assert_calls(&[("fib", 15)]);

    project.write(".cargo/config.toml", "include = ['more.toml']");
    project.write(".cargo/more.toml", "build.target = 'host-tuple'");
    success(&mut project.ringtrace("run --profile dev")).assert_calls(&[("fib", 15)]);
}

#[test]
fn the_new_build_layout_and_separate_metadata_work() {
    const LAYOUT: &str = "CARGO_UNSTABLE_BUILD_DIR_NEW_LAYOUT";
    const METADATA: &str = "CARGO_UNSTABLE_NO_EMBED_METADATA";
    let project = Project::new("modern", "", "fn main() { modern::fib(5); }");
    project.write("src/lib.rs", &format!("pub {FIB}"));
    project.write("examples/modern.rs", "fn main() { modern::fib(3); }");
    // A folder of its own, so that the first round builds the runtime under both settings.
    let target = scratch().join("modern target");
    let mirrors = target.join("ringtrace/.injected/crates");
    for settings in [&[LAYOUT, METADATA][..], &[LAYOUT], &[METADATA]] {
        for old in [&mirrors, &target.join("ringtrace/debug")] {
            let _ = fs::remove_dir_all(old);
        }
        for (program, calls) in [("--bin", 15), ("--example", 5)] {
            let mut command = project.ringtrace(&format!("run --profile dev {program} modern"));
            command
                .env("CARGO_TARGET_DIR", &target)
                .env("RUSTC_BOOTSTRAP", "1");
            command.envs(settings.iter().map(|name| (name, "true")));
            success(&mut command).assert_calls(&[("fib", calls), ("main", 1)]);
        }
        // Three crates of one name, which cargo may compile at once, share no files.
        assert_eq!(fs::read_dir(&mirrors).unwrap().count(), 3, "{settings:?}");
    }
}

#[test]
fn a_run_that_would_time_nothing_fails_with_the_cause() {
    let project = Project::new("untimed", "", "fn main() { println!(\"ran\") }");
    success(&mut project.ringtrace("build --exclude-fn main"));
    let failed = outcome(&mut project.ringtrace("run --exclude-fn main"), "");
    assert_eq!((failed.status.success(), &*failed.stdout), (false, ""));
    failed.assert_says("1 excluded");
    failed.assert_says("nothing would be timed: untimed has only functions that are skipped");

    project.write("src/main.rs", "fn main() {}\nfn _idle() {}");
    let idle = success(&mut project.ringtrace("run --exclude-fn main"));
    if cfg!(all(target_os = "linux", target_env = "gnu")) {
        idle.assert_says("the program called no function that has a timer");
    }

    // The library has timers, but nothing would start them.
    project.write("src/lib.rs", &format!("pub {FIB}"));
    let clash = "extern crate std as ringtrace_injected;\nfn main() { untimed::fib(5); }";
    project.write("src/main.rs", clash);
    let failed = outcome(&mut project.ringtrace("run"), "");
    assert!(!failed.status.success());
    failed.assert_says("nothing would be timed: untimed does not compile with timers");
}

#[test]
fn a_build_without_a_program_fails_with_the_cause() {
    let manifest = "[features]\nextra = []\n[[bin]]\nname = 'gated'\nrequired-features = ['extra']";
    let project = Project::new("gated", manifest, "fn main() {}");
    let failed = outcome(&mut project.ringtrace("build"), "");
    assert!(!failed.status.success());
    failed.assert_says("choose from `-p gated --bin gated --features extra`");
}

#[test]
fn a_project_with_its_own_ringtrace_gets_one_report_and_its_own_stream() {
    let library = Path::new(ringtrace::__private::SOURCE_DIR);
    let manifest = format!(
        "[dependencies]\nringtrace = {{ path = {library:?} }}\n[profile.dev]\ndebug = false"
    );
    let main = "fn main() { ringtrace::init_from_env(); ringtrace::profile::start(); fib(5); }";
    let source = format!("#[ringtrace::instrument]\n{FIB}{main}");
    let project = Project::new("hosting", &manifest, &source);
    fs::copy(library.join("Cargo.lock"), project.root.join("Cargo.lock")).unwrap();
    let mut command = project.ringtrace("run --offline --profile dev --trace all.json");
    let timed = success(command.env("RINGTRACE_FILE", "own.json"));
    assert_eq!(timed.stderr.matches("self%").count(), 1, "{}", timed.stderr);
    timed.assert_calls(&[("fib", 15), ("main", 1)]);
    for (file, mains) in [("own.json", 0), ("all.json", 1)] {
        assert_eq!(slices(&project, file, "fib"), 15);
        assert_eq!(slices(&project, file, "main"), mains);
    }
}

#[test]
fn a_project_with_only_the_core_is_timed() {
    let core = ringtrace_core::__private::SOURCE_DIR;
    let manifest = format!("[dependencies]\nringtrace-core = {{ path = {core:?} }}");
    let main = "fn main() { let _own = ringtrace_core::span(\"own\"); fib(5); }";
    let project = Project::new("cored", &manifest, &format!("{FIB}{main}"));
    let timed = success(&mut project.ringtrace("run --offline --profile dev"));
    timed.assert_calls(&[("fib", 15), ("main", 1), ("own", 0)]);
}

#[test]
fn a_test_binary_reports_though_its_main_never_runs() {
    let main = "fn main() {}\n#[test]\nfn five() { assert_eq!(fib(5), 5) }";
    let project = Project::new("tested", "", &format!("{FIB}{main}"));
    let built = success(&mut project.ringtrace("build --tests"));
    let timed = success(&mut project.command(built.stdout.trim_end(), ""));
    timed.assert_calls(&[("fib", 15), ("five", 1), ("main", 0)]);
}

#[test]
fn a_target_without_std_is_refused_with_the_cause() {
    let project = Project::new("embedded", "", "fn main() {}");
    let failed = outcome(
        &mut project.ringtrace("build --target thumbv7em-none-eabi"),
        "",
    );
    assert!(!failed.status.success());
    failed.assert_says("the timers need std");

    let failed = outcome(&mut project.ringtrace("build --target unheard-of"), "");
    failed.assert_says("could not find specification for target \"unheard-of\"\n");
}

#[test]
fn the_help_lists_only_what_run_takes() {
    let project = Project::new("helpful", "", "fn main() {}");
    let help = |command| success(&mut project.ringtrace(&format!("{command} --help"))).stdout;
    for option in ["--test", "--bench", "--lib", "--workspace", "--bins"] {
        let has = |command| help(command).split([' ', '.']).any(|word| word == option);
        assert!(has("build") && !has("run"), "{option}");
    }
    let failed = outcome(&mut project.ringtrace("run --test unit"), "");
    assert!(!failed.status.success());
    failed.assert_says("does not take --test: it runs one binary or example");
}

#[test]
fn outside_a_project_the_error_says_so() {
    let folder = tempfile::tempdir().unwrap();
    let project = Project {
        root: folder.path().into(),
        target: folder.path().join("target"),
    };
    let failed = outcome(&mut project.ringtrace("run"), "");
    assert!(!failed.status.success());
    failed.assert_says("could not find `Cargo.toml`");
}
