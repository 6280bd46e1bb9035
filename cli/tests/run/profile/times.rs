//! Samples land where the time went. The fixture spends set amounts of CPU time, so a busy machine changes
//! none of the figures, and the bounds are many times the sampling error.

use super::Report;
use super::confine::{deny, unprivileged};
use crate::project::{Project, success};

impl Report {
    fn milliseconds(&self, name: &str, key: &str) -> u64 {
        self.row(name)[key].as_u64().unwrap_or(0) / 1_000_000
    }

    #[track_caller]
    fn assert_near(&self, name: &str, key: &str, expected: u64) {
        let found = self.milliseconds(name, key);
        assert!(
            (expected / 2..expected * 2).contains(&found),
            "{key} of {name} in {:#}",
            self.0
        );
    }

    /// What holds for the `busy` fixture under every sampler, with `--frames workspace`.
    #[track_caller]
    fn assert_busy(&self) {
        assert_eq!(self.rows()[0]["name"], "busy::heavy", "{:#}", self.0);
        self.assert_near("busy::heavy", "self_ns", 600);
        self.assert_near("busy::light", "self_ns", 150);
        self.assert_near("busy::in_child", "self_ns", 150);
        // It waits for as long as the others work, which is at least their CPU time.
        assert!(
            self.milliseconds("busy::idle", "wait_ns") > 600,
            "{:#}",
            self.0
        );
        assert!(
            self.milliseconds("busy::idle", "self_ns") < 20,
            "{:#}",
            self.0
        );
    }
}

#[test]
fn time_goes_to_the_function_or_the_dependency_that_took_it() {
    let project = Project::fixture("busy");
    let (_, by_crate) = project.profiled("");
    project.report("--frames workspace").assert_busy();
    by_crate.assert_near("tiny_engine::spin", "self_ns", 900);
    by_crate.assert_near("busy::heavy", "total_ns", 600);
    by_crate.assert_calls(&[
        ("busy::heavy", 1),
        ("busy::main", 2),
        ("busy::poll_often", 4),
    ]);
    assert!(by_crate.row("tiny_engine::spin")["calls"].is_null());
    let has_core = |report: &Report| {
        let mut names = report.rows().iter().filter_map(|row| row["name"].as_str());
        names.any(|name| name.starts_with("core::"))
    };
    assert!(!has_core(&by_crate), "{:#}", by_crate.0);
    assert!(has_core(&project.report("--frames all")));

    let (run, counted) = project.profiled("--count-crate tiny-engine --count-crate absent");
    counted.assert_calls(&[("tiny_engine::spin", 3)]);
    counted.assert_near("tiny_engine::spin", "self_ns", 900);
    run.assert_says("--count-crate \"absent\" matches no dependency");

    let (_, untouched) = project.profiled("--no-counts");
    assert!(untouched.rows().iter().all(|row| row["calls"].is_null()));
    project.report("--frames workspace").assert_busy();
}

#[test]
fn kernel_time_is_shown_to_an_ordinary_user() {
    let project = Project::fixture_as("busy", "unprivileged busy");
    success(unprivileged(&mut project.profile("")));
    let report = project.report("--frames workspace");
    report.assert_busy();
    // Which of the two has it depends on what the machine allows.
    let faults = report.milliseconds("[kernel]", "self_ns")
        + report.milliseconds("busy::fault_pages", "total_ns");
    assert!(faults > 200, "{:#}", report.0);
}

#[test]
fn without_perf_events_a_timer_samples_and_fails_no_system_call() {
    let project = Project::fixture_as("busy", "contained busy");
    let run = success(deny(
        unprivileged(&mut project.profile("")),
        &[libc::SYS_perf_event_open],
    ));
    run.assert_says("timer");
    let report = project.report("--frames workspace");
    report.assert_busy();
    report.assert_near("busy::fault_pages", "total_ns", 300);

    let run = success(deny(
        &mut project.profile(""),
        &[libc::SYS_perf_event_open, libc::SYS_ptrace],
    ));
    run.assert_says("no CPU time was sampled: perf_event_open failed (Operation not permitted");
    let report = project.report("");
    report.assert_calls(&[("busy::heavy", 1)]);
    assert!(
        report.milliseconds("[not sampled]", "self_ns") > 1000,
        "{:#}",
        report.0
    );
}

#[test]
fn samples_and_counts_meet_in_one_row() {
    let project = Project::fixture_as("busy", "varied busy");
    let main = "use tiny_engine::spin;
        macro_rules! define { ($($name:ident)*) => { $(fn $name() { spin(60) })* } }
        define!(first second);
        struct Stack<T>(T);
        impl<T> Stack<T> {
            fn push(
                &self,
            ) { spin(60) }
        }
        mod other { impl<T> Drop for super::Stack<T> { fn drop(&mut self) { super::spin(60) } } }
        async fn task(
        ) { spin(60) }
        fn main() {
            first(); second(); second();
            Stack(1).push(); Stack(\"\").push();
            (|| spin(60))();
            let _ = std::pin::pin!(task()).poll(&mut std::task::Context::from_waker(std::task::Waker::noop()));
        }";
    project.write("src/main.rs", main);
    project.write(
        "Cargo.toml",
        &project.read("Cargo.toml").replace("\"busy\"", "\"varied\""),
    );
    for flags in ["", "-Csymbol-mangling-version=v0"] {
        success(project.profile("").env("RUSTFLAGS", flags));
        let report = project.report("--frames workspace");
        for (name, calls) in [
            ("first", 1),
            ("second", 2),
            ("Stack::push", 2),
            (
                "other::<impl core::ops::drop::Drop for varied::Stack>::drop",
                2,
            ),
            ("main::{{closure}}", 1),
            ("task", 1),
        ] {
            let name = format!("varied::{name}");
            report.assert_calls(&[(&name, calls)]);
            report.assert_near(&name, "self_ns", 60 * calls);
        }
    }
}

#[test]
fn flags_that_strip_the_program_or_hide_its_paths_leave_its_functions_named() {
    let main =
        "#[inline(never)] fn busy() { for n in 0..200_000_000_u64 { std::hint::black_box(n); } }
        fn main() { busy() }";
    let project = Project::new("hidden", "", main);
    let remap = format!("--remap-path-prefix={}=.", project.root.display());
    for flags in [
        &*remap,
        "-Clink-arg=-s",
        "-C\x1flink-args=-Wl,-z,now,--strip-all -Wl,-S",
    ] {
        success(
            project
                .profile("--no-counts")
                .env("CARGO_ENCODED_RUSTFLAGS", flags),
        );
        let report = project.report("");
        let busy = report.row("hidden::busy");
        assert!(
            busy["file"] == "src/main.rs" && busy["self_ns"] != 0,
            "{flags}: {:#}",
            report.0
        );
    }
}
