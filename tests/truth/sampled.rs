//! `ringtrace profile` on the programs of `planted.rs`, under each sampler.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, MutexGuard};

use tempfile::TempDir;

use super::*;

/// Which sampler the machine allows. As root, the first two differ.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Rights {
    Own,
    Unprivileged,
    NoPerfEvents,
}

const ALL_RIGHTS: [Rights; 3] = [Rights::Own, Rights::Unprivileged, Rights::NoPerfEvents];

/// Builds `source` with optimisation and debug information.
fn compile(source: &Path, output: &Path, options: &str) {
    let mut rustc = Command::new("rustc");
    rustc
        .args(["-O", "-Cdebuginfo=1", "--edition=2024"])
        .args(options.split_whitespace());
    assert!(
        rustc
            .arg(source)
            .arg("-o")
            .arg(output)
            .status()
            .unwrap()
            .success()
    );
}

static PLANTED: LazyLock<PathBuf> = LazyLock::new(|| {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/truth/planted.rs");
    let output = Path::new(env!("CARGO_TARGET_TMPDIR")).join("planted");
    compile(&source, &output, "");
    output
});

/// A folder to run the command in. There is one at a time, so that a test's load is only what it sets up.
struct Bench(TempDir, #[allow(dead_code)] MutexGuard<'static, ()>);

impl Bench {
    fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        Self(
            tempfile::tempdir().unwrap(),
            TURN.lock().unwrap_or_else(|it| it.into_inner()),
        )
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, rights: Rights, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringtrace"));
        command
            .args(arguments.split_whitespace())
            .current_dir(&self.0)
            .stdin(Stdio::null());
        if rights != Rights::Own {
            confine::unprivileged(&mut command);
        }
        if rights == Rights::NoPerfEvents {
            confine::deny(&mut command, &[libc::SYS_perf_event_open]);
        }
        command
    }

    /// The stdout of a command that must succeed.
    #[track_caller]
    fn output(command: &mut Command) -> String {
        let output = command.output().unwrap();
        assert!(
            output.status.success(),
            "{}: {}",
            output.status,
            text(&output.stderr)
        );
        text(&output.stdout)
    }

    fn report(&self, options: &str) -> Value {
        let json = Self::output(
            &mut self.command(Rights::Own, &format!("report out.pprof --json {options}")),
        );
        serde_json::from_str(&json).unwrap()
    }

    /// What a program printed, and the report on it.
    #[track_caller]
    fn profile(&self, rights: Rights, program: &Path, arguments: &str) -> (String, Value) {
        let mut command = self.command(rights, "profile --save out.pprof --program");
        (
            Self::output(command.arg(program).args(arguments.split_whitespace())),
            self.report(""),
        )
    }

    /// Holds the profile of a case to what the case has measured.
    #[track_caller]
    fn check(&self, rights: Rights, case: &str) -> Value {
        let (truth, report) = self.profile(rights, &PLANTED, &format!("-- {case}"));
        let rows = &report["functions"].as_array().unwrap();
        let context = format!(
            "{case}, {rights:?}:\n{truth}{}\n{}",
            report["handover"],
            Value::from(&rows[..rows.len().min(12)])
        );
        let whole = report["cpu_ns"].as_f64().unwrap() - report["sampler_ns"].as_f64().unwrap();
        assert!(!truth.is_empty());
        for line in truth.lines() {
            let [kind, name, nanos] = Vec::from_iter(line.split(' '))[..] else {
                panic!("{line}");
            };
            let (expected, found) = (
                nanos.parse::<f64>().unwrap(),
                figure(&report, name, &format!("{kind}_ns")),
            );
            // Five points, and then five standard deviations of the sampling error.
            let margin = (5.0 + 2.5 * report["margin_of_error"].as_f64().unwrap_or(0.0)) / 100.0;
            let allowed = if kind == "wait" {
                expected / 5.0
            } else {
                whole * margin
            };
            assert!(
                (found - expected).abs() <= allowed,
                "{name} has {found} in {context}"
            );
        }
        let missing = figure(&report, "[not sampled]", "total_ns")
            + figure(&report, "[truncated]", "total_ns");
        assert!(
            case == "waiters" || missing < whole * 0.2,
            "{missing} is missing in {context}"
        );
        report
    }

    /// The same under each sampler, alone and beside busy threads.
    #[track_caller]
    fn check_everywhere(&self, case: &str) {
        for busy_threads in [0, 4] {
            let _load = Load::new(busy_threads);
            for rights in ALL_RIGHTS {
                self.check(rights, case);
            }
        }
    }
}

/// The sum of one figure over the rows with this name.
fn figure(report: &Value, name: &str, key: &str) -> f64 {
    let rows = report["functions"].as_array().unwrap().iter();
    rows.filter(|row| row["name"] == name)
        .map(|row| row[key].as_f64().unwrap())
        .sum()
}

#[test]
fn short_bursts_of_work_do_not_go_to_the_sleep_after_them() {
    Bench::new().check_everywhere("bursts");
}

#[test]
fn threads_that_live_for_a_millisecond_are_sampled() {
    Bench::new().check_everywhere("short_threads");
}

#[test]
fn five_hundred_threads_are_sampled() {
    Bench::new().check_everywhere("many_threads");
}

#[test]
fn the_waits_of_two_hundred_threads_add_up() {
    Bench::new().check_everywhere("waiters");
}

#[test]
fn a_large_buffer_and_deep_recursion_keep_their_callers() {
    Bench::new().check_everywhere("large_stacks");
}

#[test]
fn a_signal_handler_and_a_tail_call_keep_their_callers() {
    Bench::new().check_everywhere("hidden_callers");
}

#[test]
fn a_sandbox_and_blocked_signals_neither_hide_time_nor_see_the_sampler() {
    let bench = Bench::new();
    for rights in ALL_RIGHTS {
        bench.check(rights, "blocked_signals");
        let warnings = bench.check(rights, "sandboxed")["warnings"].to_string();
        assert!(
            rights != Rights::NoPerfEvents
                || warnings.contains("1 of the threads could not be given a timer"),
            "{warnings}"
        );
    }
}

#[test]
fn ignored_signals_do_not_keep_a_wait_from_timing_out() {
    let bench = Bench::new();
    for rights in ALL_RIGHTS {
        let mut command = bench.command(rights, "profile --save out.pprof --program");
        // SAFETY: the closure makes one system call, which takes numbers.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGCHLD, libc::SIG_IGN);
                Ok(())
            })
        };
        assert!(
            finish(command.arg("true").stderr(Stdio::null()).spawn().unwrap())
                .status
                .success()
        );
        bench.profile(rights, &PLANTED, "-- ignored_signals");
    }
}

#[test]
fn a_thread_may_exec() {
    let bench = Bench::new();
    for rights in ALL_RIGHTS {
        // Only the work after the last `exec` is checked. Much of the time before it is `[not sampled]`.
        for case in ["-- exec 4", "-- exec_at_handover"] {
            let (truth, report) = bench.profile(rights, &PLANTED, case);
            let nanos: f64 = truth.split_whitespace().last().unwrap().parse().unwrap();
            let found = figure(&report, "planted::work", "self_ns");
            assert!(found > nanos / 2.0, "{case}, {rights:?}: {truth}{report}");
        }
    }
}

#[test]
fn ctrl_z_reaches_the_programs_handler_before_the_job_stops() {
    let bench = Bench::new();
    let script = "trap 'echo > handled; trap - TSTP; kill -TSTP $$; exit 5' TSTP; echo > ready; while :; do :; done";
    let mut command = bench.command(
        Rights::NoPerfEvents,
        "profile --save out.pprof --program sh -- -c",
    );
    let mut profiler = KillOnDrop(
        command
            .arg(script)
            .process_group(0)
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let pid = profiler.0.id().cast_signed();
    // SAFETY: it takes numbers.
    let send = |signal| assert_eq!(unsafe { libc::killpg(pid, signal) }, 0);
    eventually("the start", || bench.path("ready").exists());
    send(libc::SIGTSTP);
    eventually("the stop", || {
        fs::read_to_string(format!("/proc/{pid}/stat"))
            .unwrap()
            .contains(") T ")
    });
    assert!(bench.path("handled").exists());
    send(libc::SIGCONT);
    assert_eq!(profiler.0.wait().unwrap().code(), Some(5));
}

#[test]
fn plugins_at_one_address_and_deleted_ones_have_their_own_names() {
    let bench = Bench::new();
    for name in ["first", "later"] {
        let source = format!(
            "#[unsafe(no_mangle)] extern \"C\" fn {name}(rounds: u64) {{ for n in 0..rounds * 4 {{ std::hint::black_box(n); }} }}"
        );
        fs::write(bench.path("plugin.rs"), source).unwrap();
        compile(
            &bench.path("plugin.rs"),
            &bench.path(&format!("{name}.so")),
            "--crate-type=cdylib",
        );
    }
    for rights in ALL_RIGHTS {
        for case in ["plugins", "deleted_plugins"] {
            bench.check(rights, &format!("{case} first.so later.so"));
        }
    }
}

#[test]
fn a_stripped_program_is_named_by_its_debug_file() {
    let bench = Bench::new();
    let objcopy = |options: &str| {
        Bench::output(
            Command::new("objcopy")
                .current_dir(&bench.0)
                .args(options.split(' ')),
        )
    };
    fs::copy(&*PLANTED, bench.path("whole")).unwrap();
    objcopy("--only-keep-debug whole symbols");
    objcopy("--strip-all whole bare");
    objcopy("--strip-all --add-gnu-debuglink=symbols whole linked");
    objcopy("--strip-debug whole names");
    for (program, options, has_names, warning) in [
        ("bare", "", false, "bare is stripped"),
        (
            "bare",
            "--debug-file /bin/sh",
            false,
            "a file of the same build",
        ),
        ("bare", "--debug-file symbols", true, ""),
        ("linked", "", true, ""),
        ("names", "", true, "names has no debug information"),
    ] {
        let (_, report) = bench.profile(
            Rights::Own,
            Path::new(program),
            &format!("{options} -- blocked_signals"),
        );
        let warnings = report["warnings"].to_string();
        assert_eq!(
            figure(&report, "planted::work", "self_ns") > 0.0,
            has_names,
            "{program} {options}"
        );
        assert!(
            warnings.contains(warning) && warnings.contains("--debug-file") != warning.is_empty(),
            "{warnings}"
        );
    }
}

#[test]
fn a_running_program_is_sampled_and_left_as_it_was() {
    let bench = Bench::new();
    let mut service = Command::new(&*PLANTED);
    let service = confine::unprivileged(service.arg("service").current_dir(&bench.0));
    // Yama lets only a parent trace a process, unless that says otherwise.
    // SAFETY: the closure makes one system call, which takes numbers.
    unsafe {
        service.pre_exec(|| {
            libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY);
            Ok(())
        })
    };
    let mut service = KillOnDrop(service.spawn().unwrap());
    let pid = service.0.id();
    let read = |name: &str| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
    eventually("its threads", || {
        fs::read_dir(format!("/proc/{pid}/task")).unwrap().count() > 3
    });
    for rights in ALL_RIGHTS {
        Bench::output(&mut bench.command(
            rights,
            &format!("profile --pid {pid} --for 1s --save out.pprof"),
        ));
        let report = bench.report("");
        assert_eq!(
            report["functions"][0]["name"], "planted::work",
            "{rights:?} {report}"
        );
        assert!(
            report["wait_ns"].as_f64() > report["wall_ns"].as_f64(),
            "{report}"
        );
        assert!(
            read("status").contains("TracerPid:\t0\n") && read("timers").is_empty(),
            "{}",
            read("timers")
        );
    }

    // Not even a profiler that is killed harms it.
    let mut profiler = KillOnDrop(
        bench
            .command(Rights::NoPerfEvents, &format!("profile --pid {pid}"))
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let traced = format!("TracerPid:\t{}\n", profiler.0.id());
    eventually("the tracing", || read("status").contains(&traced));
    thread::sleep(300 * MS);
    profiler.0.kill().unwrap();
    thread::sleep(300 * MS);
    fs::write(bench.path("stop"), "").unwrap();
    assert!(service.0.wait().unwrap().success());

    let gone = bench
        .command(Rights::Own, &format!("profile --pid {pid}"))
        .output()
        .unwrap();
    assert!(text(&gone.stderr).contains("no program runs as process"));
}

#[test]
fn under_the_timers_a_program_stops_continues_and_takes_its_signals() {
    let bench = Bench::new();
    // The child outlives the program, and must go on unharmed.
    let script = "(while [ ! -e reported ]; do :; done; echo > outlived) > /dev/null 2>&1 &
        trap 'echo > signalled; exit 7' USR1
        echo $$ > pid.new; mv pid.new pid
        while :; do :; done";
    let mut command = bench.command(
        Rights::NoPerfEvents,
        "profile --save out.pprof --program sh -- -c",
    );
    let mut profiler = KillOnDrop(command.arg(script).stderr(Stdio::null()).spawn().unwrap());
    eventually("the start", || bench.path("pid").exists());
    let pid: i32 = fs::read_to_string(bench.path("pid"))
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    // SAFETY: it takes numbers.
    let send = |pid, signal| assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
    let stands_still = || {
        let used = || fs::read_to_string(format!("/proc/{pid}/schedstat")).unwrap();
        let before = used();
        thread::sleep(200 * MS);
        used() == before
    };
    send(pid, libc::SIGSTOP);
    eventually("the stop", stands_still);
    send(pid, libc::SIGCONT);
    eventually("the continuation", || !stands_still());
    send(profiler.0.id().cast_signed(), libc::SIGUSR1);
    assert_eq!(profiler.0.wait().unwrap().code(), Some(7));
    thread::sleep(100 * MS);
    fs::write(bench.path("reported"), "").unwrap();
    eventually("the child's end", || bench.path("outlived").exists());
    assert!(bench.path("signalled").exists());
}

#[test]
fn functions_that_the_linker_merged_have_both_names() {
    let bench = Bench::new();
    let source = "#[inline(never)] fn left() { for n in 0..200_000_000_u64 { std::hint::black_box(n); } }
        mod other { #[inline(never)] pub fn right() { for n in 0..200_000_000_u64 { std::hint::black_box(n); } } }
        fn main() { left(); other::right(); std::hint::black_box(()) }";
    fs::write(bench.path("twins.rs"), source).unwrap();
    compile(
        &bench.path("twins.rs"),
        &bench.path("twins"),
        "-Clto=off -Ccodegen-units=16 -Clink-arg=-Wl,--icf=all",
    );
    let (_, report) = bench.profile(Rights::Own, Path::new("twins"), "");
    let mut names = Vec::from_iter(
        report["functions"][0]["name"]
            .as_str()
            .unwrap()
            .split(" or "),
    );
    names.sort();
    assert_eq!(names, ["twins::left", "twins::other::right"]);
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
