//! What `ringtrace profile` is to do with each program. It goes through a file to the process that is cargo's runner.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::project::Workspace;
use crate::profile::View;

/// Holds the path of the [`Job`].
pub const JOB_VARIABLE: &str = "RINGTRACE_PROFILE_JOB";

/// Paths are absolute, since cargo runs a test in its package's folder.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub view: View,
    pub opens: bool,
    pub keeps_args: bool,
    pub save: Option<PathBuf>,
    /// Where a profile goes without `save`.
    pub profiles: PathBuf,
    /// The first program deletes this file. Any further one puts its name in those of its outputs.
    pub claim: Option<PathBuf>,
    pub period: Duration,
    pub runs: u32,
    pub counting: Counting,
    pub counts_allocations: bool,
    /// In place of the time.
    pub samples_heap: bool,
    pub workspace: Workspace,
    pub debug_files: Vec<PathBuf>,
    /// The runner of the user's own configuration, with its arguments. It goes before the program.
    pub runner: Vec<OsString>,
    /// Where each run starts in standard input, if that is a file.
    pub input_offset: Option<u64>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub enum Counting {
    None,
    /// The run that is sampled is counted too.
    Together,
    /// The run is only counted, and leaves its counts in this folder, under the program's name.
    Before(PathBuf),
    /// The runs are sampled, and take their counts from there.
    After(PathBuf),
}
