use std::process::Command;

use ringtrace::*;

use crate::common::{Program, Trace, finish, listing, program, text};
use crate::{TRACE, instants};

/// Runs with these variables, and returns what it said.
fn run_with(program: &Program, variables: &[(&str, &str)]) -> (String, String) {
    let output = finish(
        program
            .command("")
            .envs(variables.iter().copied())
            .spawn()
            .unwrap(),
    );
    assert!(output.status.success(), "{output:?}");
    (
        text(&output.stdout).lines().last().unwrap().to_owned(),
        text(&output.stderr),
    )
}

#[test]
fn the_switch_takes_every_spelling_and_a_bad_one_only_warns() {
    let program = program(|_| println!("{} {}", init_from_env(), is_enabled()));
    for on in ["1", " TRUE ", "On", "yes"] {
        let (state, said) = run_with(&program, &[("RINGTRACE", on)]);
        assert_eq!((&*state, said.lines().count()), ("true true", 1));
        assert!(said.contains("recording to memory"));
    }
    for off in ["0", "False", "off ", "NO"] {
        assert_eq!(
            run_with(&program, &[("RINGTRACE", off), ("RINGTRACE_FILE", TRACE)]),
            ("false false".into(), String::new())
        );
    }
    assert_eq!(
        run_with(&program, &[]),
        ("false false".into(), String::new())
    );
    for (name, value) in [
        ("RINGTRACE", "maybe"),
        ("RINGTRACE_FILE", "."),
        ("RINGTRACE_CLOCK", "tsc"),
    ] {
        let (state, said) = run_with(&program, &[(name, value)]);
        assert!(
            state == "false false" && said.contains(&format!("{name} is ignored")),
            "{said}"
        );
    }
    assert!(listing(program.path("")).is_empty());
}

#[test]
fn unset_it_leaves_the_gate_alone() {
    let program = program(|_| println!("{}", !set_enabled(true) && init_from_env()));
    assert_eq!(run_with(&program, &[]).0, "true");
    assert_eq!(run_with(&program, &[("RINGTRACE", "0")]).0, "false");
}

#[test]
fn the_variables_set_up_the_stream() {
    let program = program(|_| {
        init_from_env();
        drop(span("short"));
        instant!("kept", cat = "io");
        instant!("turned away", cat = "gfx");
        init_from_env();
        instants(10);
        stop_streaming().unwrap();
    });
    let (_, said) = run_with(
        &program,
        &[
            ("RINGTRACE_FILE", TRACE),
            ("RINGTRACE_CAPACITY", "1"),
            ("RINGTRACE_GZIP", "1"),
            ("RINGTRACE_ROTATE", "big"),
        ],
    );
    assert!(
        ["CAPACITY", "GZIP", "ROTATE"]
            .iter()
            .all(|name| said.contains(&format!("{name} is ignored"))),
        "{said}"
    );
    assert_eq!(said.matches("streaming to trace.json").count(), 1, "{said}");
    assert_eq!(program.trace(TRACE).count(), 13);

    let all = [
        ("RINGTRACE_FILE", "out/t.json"),
        ("RINGTRACE_CAPACITY", "8"),
        ("RINGTRACE_FLUSH_INTERVAL", "1h"),
        ("RINGTRACE_MIN_DURATION", "1min"),
        ("RINGTRACE_CATEGORIES", "io"),
        ("RINGTRACE_ROTATE", "1MB,2"),
    ];
    run_with(&program, &all);
    let trace = program.trace("out/t.000001.json");
    assert_eq!(
        (trace.named("kept").len(), trace.count(), trace.dropped()),
        (1, 6, 5)
    );
    run_with(&program, &[&all[..], &[("RINGTRACE_GZIP", "yes")]].concat());
    assert_eq!(
        listing(program.path("out")),
        ["t.000001.json", "t.000002.json.gz"]
    );
}

#[test]
fn a_child_that_inherits_the_file_writes_beside_it() {
    let program = program(|_| {
        init_from_env();
        if std::env::var_os("IS_CHILD").is_some() {
            return instant("child");
        }
        instant("parent");
        // Once while this stream runs, and once after it has stopped.
        for _ in 0..2 {
            let mut again = std::env::var_os("TEST_CHILD_RUNNER")
                .into_iter()
                .chain(std::env::args_os());
            assert!(
                Command::new(again.next().unwrap())
                    .args(again)
                    .env("IS_CHILD", "1")
                    .status()
                    .unwrap()
                    .success()
            );
            stop_streaming().unwrap();
        }
    });
    run_with(&program, &[("RINGTRACE_FILE", TRACE)]);
    let outlines: Vec<_> = listing(program.path(""))
        .iter()
        .flat_map(|name| Trace::read(program.path(name)).outline())
        .collect();
    assert_eq!(outlines, ["i child", "i child", "i parent"]);
}

#[test]
fn the_os_clock_can_be_forced() {
    let program = program(|_| {
        Stream::builder(TRACE).start().unwrap();
        let _nap = span("nap");
        (0..100).for_each(|_| drop(span("tight")));
        crate::pause(5);
    });
    run_with(&program, &[("RINGTRACE_CLOCK", "os")]);
    let trace = program.trace(TRACE);
    trace.assert_well_formed();
    assert!(trace.only("nap")["dur"].as_f64().unwrap() >= 5000.0);
}

#[test]
fn threads_that_init_together_share_one_stream() {
    let program = program(|_| {
        let together = std::sync::Barrier::new(4);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    together.wait();
                    assert!(init_from_env());
                    instants(100);
                });
            }
        });
    });
    for _ in 0..5 {
        let (_, said) = run_with(&program, &[("RINGTRACE_FILE", "t.json")]);
        assert_eq!(said, "ringtrace: streaming to t.json\n");
        assert_eq!(program.trace("t.json").count(), 400);
    }
}

#[test]
fn a_flight_recorder_starts_alone_or_beside_a_file_with_its_triggers() {
    use crate::common::{finish, listing, program, text};

    let program = program(|case| {
        assert!(ringtrace::init_from_env() && ringtrace::init_from_env());
        let slow = ringtrace::span("slow");
        crate::pause(5);
        drop(slow);
        assert!(std::thread::spawn(|| panic!("as planned")).join().is_err());
        let others = ringtrace::Stream::current().unwrap().others();
        assert_eq!(others.len(), usize::from(case == "beside"));
    });
    for case in ["alone", "beside"] {
        let mut command = program.command(case);
        command.envs([
            ("RINGTRACE_FLIGHT_RECORDER", "60s, 1MB"),
            ("RINGTRACE_DUMP", &format!("{case}/d.json")),
            ("RINGTRACE_DUMP_WHEN_SLOWER_THAN", "other=1s, slow=1ms"),
            ("RINGTRACE_DUMP_ON_CRASH", "1"),
            ("RINGTRACE_DUMP_ON_SIGNAL", "BAD"),
        ]);
        command.envs((case == "beside").then_some(("RINGTRACE_FILE", "file.json")));
        let output = finish(command.spawn().unwrap());
        let said = text(&output.stderr);
        assert!(output.status.success(), "{said}");
        assert_eq!(said.matches("keeping the last 60s").count(), 1, "{said}");
        assert!(
            said.contains("RINGTRACE_DUMP_ON_SIGNAL is ignored"),
            "{said}"
        );
        assert_eq!(
            listing(program.path(case)),
            ["d.000001.json", "d.000002.json"]
        );
        assert_eq!(
            program.trace(&format!("{case}/d.000002.json")).outline(),
            ["X slow"]
        );
    }
    assert_eq!(program.trace("file.json").outline(), ["X slow"]);
}
