//! Hands over to another program, so that its signals and exit status are those of this process.

use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result};

/// Becomes `command`.
#[cfg(unix)]
pub fn replace_with(command: &mut Command) -> Result<ExitCode> {
    let error = std::os::unix::process::CommandExt::exec(command);
    Err(error).with_context(|| format!("cannot run {}", command.get_program().display()))
}

#[cfg(not(unix))]
pub fn replace_with(command: &mut Command) -> Result<ExitCode> {
    wait_for(command).map(exit_code)
}

/// Runs `command` to its end. The terminal sends Ctrl-C to it as well, so it is enough to outlive it.
pub fn wait_for(command: &mut Command) -> Result<ExitStatus> {
    crate::terminal::catch_interrupt();
    let status = command.status();
    crate::terminal::take_interrupt();
    status.with_context(|| format!("cannot run {}", command.get_program().display()))
}

/// The exit code of a process that has ended. One that `ExitCode` cannot hold is used at once.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    // As a shell reports it.
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return ExitCode::from(128 + signal as u8);
    }
    let code = status.code().unwrap_or(1);
    u8::try_from(code).map_or_else(|_| std::process::exit(code), ExitCode::from)
}
