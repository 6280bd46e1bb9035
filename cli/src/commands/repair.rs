//! `ringtrace repair`.

use std::path::PathBuf;

use anyhow::Result;
use ringtrace_trace::spans::Limits;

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
    super::convert::rewrite(&args.file, &args.output, Limits::default())
}
