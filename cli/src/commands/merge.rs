//! `ringtrace merge`.

use std::path::PathBuf;

use anyhow::Result;

use crate::output;

/// Put several processes or hosts on one timeline, or join rotated segments
#[derive(clap::Args)]
#[command(after_help = "\
Files are aligned by their wall-clock anchors. Colliding pids and ids are kept apart.

Examples:
  ringtrace merge client.json server.json -o both.json
  ringtrace merge trace.0*.json.gz -o day.pftrace")]
pub struct Args {
    /// The traces; - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The new file: .json or .pftrace, with .gz to compress; - for standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    output::check_path(&args.output, &args.files)?;
    output::merge(&args.files, &args.output).map(|it| output::announce(&args.output, it, "event"))
}
