//! The `ringtrace` command.
#![cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64")),
    allow(dead_code, unused_imports, reason = "only the sampler uses some of it")
)]

mod column;
mod commands;
mod diff;
mod export;
mod live;
mod open;
mod output;
mod profile;
mod report;
mod run;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod sample;
mod terminal;

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{check, convert, merge, recover, repair};

/// Profile a Rust program, and work with Chrome and Perfetto traces.
#[derive(Parser)]
#[command(name = "ringtrace", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "Examples:
  ringtrace profile --flame -- ARGS
  ringtrace run --trace trace.json -- ARGS
  ringtrace top 4711
  ringtrace capture 4711 --for 5s --open
  ringtrace open trace.json
  ringtrace report trace.json --flame flame.svg
  ringtrace report slow.*.json --slowest request
  ringtrace diff old.pprof new.pprof --fail-above calls=1%
  ringtrace check trace.json
  ringtrace repair crashed.json -o whole.json
  ringtrace recover killed.json
  ringtrace merge client.json server.json -o both.json
  ringtrace convert huge.json --from 12s --to 13s -o slice.pftrace";

#[derive(Subcommand)]
enum Command {
    Profile(run::Profile),
    Run(run::Run),
    Build(run::Build),
    Capture(live::capture::Args),
    Top(live::top::Args),
    Open(open::Args),
    Report(commands::report::Args),
    Diff(commands::diff::Args),
    Check(check::Args),
    Repair(repair::Args),
    Recover(recover::Args),
    Merge(merge::Args),
    Convert(convert::Args),
    /// Print a script that completes this command's arguments in a shell.
    #[command(after_help = "For example, in ~/.bashrc:\n  eval \"$(ringtrace completions bash)\"")]
    Completions {
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    if let Some(code) = run::wrap_compiler() {
        return code;
    }
    if let Some(outcome) = run::run_as_sampler() {
        return outcome.unwrap_or_else(|error| {
            terminal::say(&format!("{error:#}"));
            ExitCode::FAILURE
        });
    }
    terminal::connect();
    let done = |()| ExitCode::SUCCESS;
    let command = Cli::parse().command;
    let quotes_cargo = matches!(
        command,
        Command::Profile(_) | Command::Run(_) | Command::Build(_)
    );
    // `diff` keeps 1 for a limit that was passed.
    let failure = if matches!(command, Command::Diff(_)) {
        2
    } else {
        1
    };
    let outcome = match command {
        Command::Profile(args) => args.run(),
        Command::Run(args) => args.run(),
        Command::Build(args) => args.run(),
        Command::Capture(args) => live::capture::run(&args).map(done),
        Command::Top(args) => live::top::run(&args).map(done),
        Command::Open(args) => open::run(&args).map(done),
        Command::Report(args) => commands::report::run(&args).map(done),
        Command::Diff(args) => commands::diff::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Recover(args) => recover::run(&args).map(done),
        Command::Repair(args) => repair::run(&args).map(done),
        Command::Merge(args) => merge::run(&args).map(done),
        Command::Convert(args) => convert::run(&args).map(done),
        Command::Completions { shell } => {
            // By way of a buffer, since the crate panics at a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ringtrace", &mut script);
            terminal::print(&String::from_utf8_lossy(&script)).map(done)
        }
    };
    outcome.unwrap_or_else(|error| {
        // Whoever read the output has all that they want, as `head` has.
        if error
            .downcast_ref()
            .is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        let message = format!("{error:#}");
        if quotes_cargo {
            message.lines().for_each(terminal::say);
        } else {
            terminal::say(&message);
        }
        ExitCode::from(if terminal::check_interrupt().is_err() {
            130
        } else {
            failure
        })
    })
}
