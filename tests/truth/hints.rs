//! Doing what a message advises has the effect that it promises. The setting is taken from the message itself.

use crate::live::{Listening, tick_for_ever};
use crate::*;

/// The `NAME=value` that `message` advises.
#[track_caller]
fn variable(message: &str) -> (&str, &str) {
    let mut words = message.split([' ', ',', '\n']);
    let word = words.find(|word| word.starts_with("RINGTRACE_") && word.contains('='));
    word.unwrap_or_else(|| panic!("{message}"))
        .split_once('=')
        .unwrap()
}

/// The first command in backquotes, without `ringtrace`.
fn advised_command(message: &str) -> &str {
    let (_, rest) = message.split_once("`ringtrace ").unwrap();
    rest.split_once('`').unwrap().0
}

#[track_caller]
fn complaint(program: &Program, arguments: &str) -> String {
    text(&finish(command(program, arguments).spawn().unwrap()).stderr)
}

#[test]
fn the_variable_for_thread_states_works_however_the_stream_starts() {
    let program = program(|_| {
        let interval = ringtrace::DEFAULT_STREAM_FLUSH_INTERVAL;
        ringtrace::stream_trace("t.json", ringtrace::DEFAULT_BUFFER_LIMIT, interval).unwrap();
        drop((ringtrace::span("nap"), thread::sleep(500 * MS)));
    });
    Machine::Plain.run(&program, "");
    let advice = ringtrace(&program, "report t.json --slowest nap");
    for machine in [Machine::Plain, Machine::Container] {
        let mut command = program.command("");
        command.envs([variable(&advice)]);
        machine.run_command(&program, command);
        assert_eq!(
            report(&program, "t.json --slowest nap")["slowest"][0]["mostly"],
            "blocked"
        );
    }
}

#[test]
fn the_variables_for_listening_and_for_a_flight_recorder_work() {
    let program = program(|_| {
        ringtrace::init_from_env();
        tick_for_ever();
    });
    let mut settings = program.command("");
    settings.env("XDG_RUNTIME_DIR", program.path(""));
    for _ in 0..2 {
        let running = Listening(common::start(&mut settings));
        settings.envs([variable(&complaint(
            &program,
            &format!("capture {} --recent", running.0.id()),
        ))]);
    }
    let running = Listening(common::start(&mut settings));
    ringtrace(&program, &format!("capture {} --recent", running.0.id()));
}

#[test]
fn the_styles_that_a_report_names_settle_what_a_call_is() {
    use ringtrace::LayerStyle::{Auto, Tasks, Threads};

    let program = program(|case| {
        let style = [Auto, Tasks, Threads]
            .into_iter()
            .find(|it| format!("{it:?}") == case);
        tracing_subscriber::registry()
            .with(ringtrace::layer().style(style.unwrap()))
            .init();
        Stream::builder("t.json").start().unwrap();
        let span = info_span!("step");
        (0..3).for_each(|_| span.in_scope(|| spin(MS)));
    });
    Machine::Plain.run(&program, "Auto");
    let advice = ringtrace(&program, "report t.json");
    for (style, calls) in [("Tasks", 1), ("Threads", 3)] {
        assert!(
            advice.contains(&format!(".style(LayerStyle::{style})")),
            "{advice}"
        );
        Machine::Plain.run(&program, style);
        assert_eq!(
            only_row(&report(&program, "t.json"), "step")["calls"],
            calls
        );
    }
}

#[test]
fn the_commands_that_messages_name_work() {
    let program = program(|case| {
        let stream = Stream::builder("t.json")
            .black_box(true)
            .flush_interval(Duration::MAX);
        if let Err(error) = stream.start() {
            return tell(json!(error.to_string()));
        }
        drop(ringtrace::span("work"));
        if case == "killed" {
            // SAFETY: it ends the process, as a kill would.
            unsafe { libc::_exit(0) };
        }
    });
    Machine::Plain.run(&program, "killed");
    assert_eq!(
        advised_command(&complaint(&program, "report t.json")),
        "recover"
    );
    let refusal = Machine::Plain.run(&program, "");
    ringtrace(&program, advised_command(refusal.as_str().unwrap()));
    let finished = complaint(&program, "top t.json");
    assert!(
        ringtrace(&program, &format!("{} t.json", advised_command(&finished))).contains("work")
    );
    assert!(Trace::read(program.path("t.json")).named("work").len() == 1);
}
