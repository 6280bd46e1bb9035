//! Stands in for `sampler.rs` where stacks cannot be sampled. `ringtrace profile` refuses to start there.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::job::Job;

pub fn run_as_sampler() -> Option<Result<ExitCode>> {
    None
}

pub fn launch(_: Job, _: &Path, _: &[OsString]) -> Result<ExitCode> {
    unreachable!()
}

pub fn attach(_: &Job, _: i32, _: Option<Duration>) -> Result<ExitCode> {
    unreachable!()
}

pub fn standard_input() -> io::Result<File> {
    unreachable!()
}
