//! `ringtrace recover`: completes a trace from its black box.
//!
//! `black_box` restores the dead process's rings and collects them once more, starting from the
//! collector's state at its last checkpoint.

mod black_box;
mod trailer;

use std::path::PathBuf;

use anyhow::Result;

use self::black_box::recover;
use crate::terminal::{counted, harmless, print};

/// Complete a killed program's trace, in place, from its black box
#[derive(clap::Args)]
#[command(after_help = "Example:
  ringtrace recover trace.json

The black box is trace.json.blackbox, which a stream keeps if it was started with black_box(true).
Running this twice is harmless.")]
pub struct Args {
    /// The trace
    trace: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    // Tab completion offers the side file too.
    let is_side_file = args
        .trace
        .extension()
        .is_some_and(|extension| extension == "blackbox");
    let trace = if is_side_file {
        args.trace.with_extension("")
    } else {
        args.trace.clone()
    };
    let outcome = match recover(&trace)? {
        Some(recovered) => format!(
            "recovered {}, with {} still open",
            counted(recovered.events as u64, "event"),
            counted(recovered.open_spans as u64, "span")
        ),
        None => {
            "no black box, so nothing to recover; `ringtrace check` tells whether the file is whole"
                .to_owned()
        }
    };
    print(&format!(
        "{}: {outcome}\n",
        harmless(&trace.display().to_string())
    ))
}
