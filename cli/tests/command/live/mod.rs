//! `capture`, `top` and `open`, on a running example.
#![cfg(target_os = "linux")]

mod capture;

#[allow(dead_code, reason = "its `main`")]
#[path = "../../../../examples/listening.rs"]
mod example;
mod http;
mod open;
mod top;

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use crate::common::{Program, Trace, finish, program, text};

/// The example, running in a folder that also has its socket. A test has one at a time.
struct Running<'a> {
    program: &'a Program,
    child: Child,
}

fn example_program() -> Program {
    program(|_| {
        ringtrace::init_from_env();
        example::run().unwrap();
    })
}

impl<'a> Running<'a> {
    fn start(program: &'a Program, variables: &[(&str, &str)]) -> Self {
        let mut command = program.command("");
        command
            .env("XDG_RUNTIME_DIR", program.path(""))
            .envs(variables.iter().copied());
        let child = crate::common::start(command.stdin(Stdio::piped()));
        Self { program, child }
    }

    /// The command, with the example's process id in place of `PID`.
    fn command(&self, arguments: &str) -> Command {
        ringtrace(
            self.program,
            &arguments.replace("PID", &self.child.id().to_string()),
        )
    }

    /// Its stdout and its stderr.
    #[track_caller]
    fn succeed(&self, arguments: &str) -> (String, String) {
        let output = finish(self.command(arguments).spawn().unwrap());
        assert!(output.status.success(), "{}", text(&output.stderr));
        (text(&output.stdout), text(&output.stderr))
    }

    /// Ends it as usual, which it must be able to do.
    fn end(mut self) {
        drop(self.child.stdin.take());
        let output = finish(self.child);
        assert!(output.status.success(), "{}", text(&output.stderr));
    }

    fn trace(&self, name: &str) -> Trace {
        self.program.trace(name)
    }
}

fn ringtrace(program: &Program, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringtrace"));
    command
        .args(arguments.split(' '))
        .current_dir(program.path(""));
    command.env("XDG_RUNTIME_DIR", program.path(""));
    for name in ["DISPLAY", "WAYLAND_DISPLAY", "BROWSER"] {
        command.env_remove(name);
    }
    // A shell has its background jobs ignore it.
    // SAFETY: the closure makes only a system call.
    unsafe { command.pre_exec(|| Ok(_ = libc::signal(libc::SIGINT, libc::SIG_DFL))) };
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

#[track_caller]
fn failure(mut command: Command) -> String {
    let output = finish(command.spawn().unwrap());
    assert_eq!(output.status.code(), Some(1));
    text(&output.stderr)
}

fn signal(child: &Child, signal: i32) {
    // SAFETY: the process is our child, and has not been waited for.
    assert_eq!(unsafe { libc::kill(child.id().cast_signed(), signal) }, 0);
}
