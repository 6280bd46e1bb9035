//! Runs a program and samples its stacks from outside, for `ringtrace profile`.
//!
//! `linux` starts the program and copies registers and stacks out of it. `unwind` turns each copy into
//! addresses in the `binaries` that are mapped, and `stacks` sums those up. When the program has ended,
//! `symbols` names the addresses, `counts` reads the call counters, and `functions` joins the two.

mod binaries;
mod counts;
mod functions;
mod linux;
mod stacks;
mod symbols;
mod unwind;

use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::Result;

use crate::profile::{Recording, Run};
use crate::run::Workspace;
use counts::SharedCounts;
use functions::Functions;
pub use linux::end_like;

/// Runs `program` to its end, and samples it every `period` of CPU time. `run` says what it counts.
pub fn record(
    program: &mut Command,
    period: Duration,
    workspace: &Workspace,
    mut run: Run,
) -> Result<(Recording, ExitStatus)> {
    let shared = run.counts_calls.then(|| SharedCounts::create(program));
    let shared = shared.transpose()?;
    let words = std::iter::once(
        Path::new(program.get_program())
            .file_name()
            .unwrap_or_default(),
    );
    let words = words.chain(program.get_args());
    run.command = words.map(|word| word.to_string_lossy().into()).collect();

    let outcome = linux::run(program, period, &mut run)?;
    let sites = shared.map(|shared| shared.read(&mut run)).transpose()?;
    let functions = Functions::new(workspace, sites.unwrap_or_default());
    let recording = functions.into_recording(&outcome.samples, outcome.cpu, run);
    Ok((recording, outcome.status))
}
