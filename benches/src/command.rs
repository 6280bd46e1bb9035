//! Building the `ringtrace` command, and measuring a run of it or of any other.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Instant;

/// The root of the checkout.
pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Seconds, and bytes.
#[derive(Clone, Copy)]
pub struct Cost {
    pub wall: f64,
    pub cpu: f64,
    pub memory: u64,
}

/// User and system time.
pub fn cpu_seconds(usage: &libc::rusage) -> f64 {
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    seconds(usage.ru_utime) + seconds(usage.ru_stime)
}

/// Runs a command without its stdout. The cost includes the children that it waits for.
pub fn measure(command: &mut Command) -> io::Result<Cost> {
    let start = Instant::now();
    let child = command.stdout(Stdio::null()).spawn()?;
    let mut status = -1;
    // SAFETY: the child is ours and not yet reaped; `rusage` is plain data.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::wait4(child.id() as libc::pid_t, &mut status, 0, &mut usage);
        usage
    };
    if status != 0 {
        return Err(io::Error::other(ExitStatus::from_raw(status).to_string()));
    }
    let unit = if cfg!(target_os = "macos") { 1 } else { 1024 };
    let memory = usage.ru_maxrss as u64 * unit;
    Ok(Cost {
        wall: start.elapsed().as_secs_f64(),
        cpu: cpu_seconds(&usage),
        memory,
    })
}

/// Builds the command for release, and returns its path.
pub fn build_command() -> PathBuf {
    let target = Path::new(ROOT).join("target");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([
        "build",
        "--quiet",
        "--release",
        "-p",
        "ringtrace-cli",
        "--target-dir",
    ]);
    assert!(
        cargo
            .arg(&target)
            .current_dir(ROOT)
            .status()
            .unwrap()
            .success()
    );
    target.join("release/ringtrace")
}

/// The stdout of a command. If it fails, the error is its stderr.
pub fn stdout_of(command: &mut Command) -> io::Result<String> {
    let output = command.output()?;
    if !output.status.success() {
        let (program, stderr) = (
            command.get_program(),
            String::from_utf8_lossy(&output.stderr),
        );
        return Err(io::Error::other(format!(
            "{} failed:\n{stderr}",
            program.display()
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
