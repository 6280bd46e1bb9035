//! The `ringtrace` command.

use clap::Parser;

/// Profile a Rust program, and work with Chrome and Perfetto traces.
#[derive(Parser)]
#[command(name = "ringtrace", version)]
struct Cli {}

fn main() {
    Cli::parse();
}
