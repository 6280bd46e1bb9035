//! A program that is instrumented with the `profiling` crate's macros.

use tracing_subscriber::prelude::*;

#[profiling::function]
fn simulate() {
    profiling::scope!("physics", "broad phase");
}

fn main() {
    tracing_subscriber::registry()
        .with(ringtrace::layer())
        .init();
    ringtrace::init_from_env();
    for _ in 0..3 {
        simulate();
        profiling::finish_frame!();
    }
}
