use std::io::Read;
use std::time::Duration;

use super::*;
use crate::common::{eventually, listing};

/// A capture until Ctrl-C, once it has begun.
fn begun(running: &Running<'_>, output: &str) -> Child {
    let mut child = running
        .command(&format!("capture PID -o {output}"))
        .spawn()
        .unwrap();
    let (mut said, mut byte) = (Vec::new(), [0]);
    while !said.ends_with(b"until Ctrl-C\n") {
        child
            .stderr
            .as_mut()
            .unwrap()
            .read_exact(&mut byte)
            .unwrap();
        said.push(byte[0]);
    }
    std::thread::sleep(Duration::from_millis(300));
    child
}

/// The numbers of the jobs that ended, which must follow one another.
#[track_caller]
fn assert_no_job_is_missing(trace: &Trace) -> Vec<u64> {
    trace.assert_well_formed();
    let ended = trace
        .named("job")
        .into_iter()
        .filter(|job| job["ph"] == "X");
    let jobs = Vec::from_iter(ended.map(|job| job["args"]["job"].as_u64().unwrap()));
    assert!(
        !jobs.is_empty() && jobs.is_sorted_by(|a, b| a + 1 == *b),
        "{jobs:?}"
    );
    assert_eq!(trace.dropped(), 0);
    jobs
}

#[test]
fn two_captures_and_a_killed_client_leave_the_program_and_its_file_unharmed() {
    let program = example_program();
    for variables in [&[][..], &[("RINGTRACE_FILE", "own.json")]] {
        let running = Running::start(&program, variables);
        let threads = || listing(format!("/proc/{}/task", running.child.id())).len();
        assert!(
            running
                .succeed("capture")
                .0
                .contains(&format!("{}  command-", running.child.id()))
        );
        running.succeed("capture PID --for 500ms -o first.json --thread-states");
        let first = running.trace("first.json");
        assert_no_job_is_missing(&first);
        assert!(first.thread_names().values().any(|name| *name == "worker"));
        assert!(!first.named("blocked").is_empty());

        let killed = begun(&running, "killed.json");
        let with_client = threads();
        signal(&killed, libc::SIGKILL);
        finish(killed);
        eventually("the end of the client's threads", || {
            threads() <= with_client - 2
        });

        let interrupted = begun(&running, "second.json");
        signal(&interrupted, libc::SIGINT);
        assert!(finish(interrupted).status.success());
        let second = running.trace("second.json");
        assert!(
            assert_no_job_is_missing(&second)[0]
                > *assert_no_job_is_missing(&first).last().unwrap()
        );
        // It began before this capture did.
        assert_eq!(second.only("compact")["ph"], "B");
        running.succeed("check --strict second.json");
        running.end();
        assert!(
            listing(program.path("ringtrace")).is_empty() && !program.path("killed.json").exists()
        );
        assert_eq!(program.path("own.json").exists(), !variables.is_empty());
    }
    let own = program.trace("own.json");
    assert_eq!(assert_no_job_is_missing(&own)[0], 1);
    assert!(own.named("blocked").is_empty());
}

#[test]
fn filters_and_the_recent_window() {
    let program = example_program();
    let running = Running::start(&program, &[("RINGTRACE_FLIGHT_RECORDER", "60s")]);
    running.succeed("capture PID --for 1s --categories -app --min-duration 10ms -o slow.pftrace");
    let report = running.succeed("report slow.pftrace").0;
    assert!(
        report.contains("  query") && !report.contains("  job"),
        "{report}"
    );
    assert!(
        report.contains("at least 10.0ms") && report.contains("the categories -app"),
        "{report}"
    );
    running.succeed("capture PID --recent -o recent.json");
    assert_eq!(
        assert_no_job_is_missing(&running.trace("recent.json"))[0],
        1
    );
    running.end();
}

#[test]
fn a_program_that_dies_leaves_a_whole_trace_and_then_a_socket_that_does_no_harm() {
    let program = example_program();
    let mut running = Running::start(&program, &[]);
    assert!(failure(running.command("capture PID --recent")).contains("no flight recorder"));
    let capture = begun(&running, "cut.json");
    std::thread::sleep(Duration::from_millis(500));
    running.child.kill().unwrap();
    let output = finish(capture);
    assert!(output.status.success() && text(&output.stderr).contains("lacks its last events"));
    running.succeed("check cut.json");
    running.child.wait().unwrap();
    assert!(failure(running.command("capture PID")).contains("there is no process"));
    assert!(
        !running
            .succeed("capture")
            .0
            .contains(&running.child.id().to_string())
    );
    let this = ringtrace(&program, &format!("top {}", std::process::id()));
    assert!(failure(this).contains("does not listen: call ringtrace::listen()"));
}
