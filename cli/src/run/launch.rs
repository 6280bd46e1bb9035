//! Hands over to another program, so that its signals and exit status are those of this process.

use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result};

/// Becomes `command`.
#[cfg(unix)]
pub fn replace_with(command: &mut Command) -> Result<ExitCode> {
    let error = std::os::unix::process::CommandExt::exec(command);
    Err(error).with_context(|| format!("cannot run {}", command.get_program().display()))
}

/// Waits for `command`. The console sends Ctrl-C to it as well, so it is enough to outlive it.
#[cfg(not(unix))]
pub fn replace_with(command: &mut Command) -> Result<ExitCode> {
    let _ = ctrlc::set_handler(|| ());
    let status = command.status();
    let status =
        status.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    Ok(exit_code(status))
}

/// The exit code of a process that has ended. One that `ExitCode` cannot hold is used at once.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code().unwrap_or(1);
    u8::try_from(code).map_or_else(|_| std::process::exit(code), ExitCode::from)
}
