//! `ringtrace repair`.

use std::path::PathBuf;

use anyhow::Result;

use crate::read::{Event, Input};
use crate::write::{self, Members, Output};

/// Write every whole event of a cut or damaged trace as strict JSON
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ringtrace repair crashed.json -o whole.json
  ssh host cat trace.json | ringtrace repair - -o trace.json")]
pub struct Args {
    /// The trace, or - for standard input
    file: PathBuf,
    /// The new file: .json or .pftrace, with .gz to compress; - for standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    write::check_path(&args.output, std::slice::from_ref(&args.file))?;
    let input = Input::repeatable(&args.file)?;
    // Keys after the events decide how the output starts.
    let mut members = Members::default();
    if input.is_object()? {
        input.read("surveying", &mut members.beside(|_| Ok(())))?;
    }
    let mut output = Output::create(&args.output, members)?;
    let findings = input.read("repairing", &mut |event: &Event<'_>| output.push(event))?;
    findings.flaws.say(&input.name);
    output.finish()
}
