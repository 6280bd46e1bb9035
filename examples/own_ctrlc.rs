//! An application that handles Ctrl-C itself, and finishes the trace from its handler.
//!
//! `cargo run --example own_ctrlc`, then press Ctrl-C.

use std::time::Duration;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let stream = ringtrace::Stream::builder("trace.json").start()?;
    // ctrlc runs this on an ordinary thread, where any call is safe.
    ctrlc::set_handler(move || {
        match ringtrace::stop_streaming() {
            Ok(()) => println!("{} events written to trace.json", stream.written()),
            Err(error) => eprintln!("{error}"),
        }
        std::process::exit(130);
    })?;

    let _serving = ringtrace::span("serving");
    println!("Press Ctrl-C when ready");
    loop {
        let _request = ringtrace::span("request");
        std::thread::sleep(Duration::from_millis(10));
    }
}
