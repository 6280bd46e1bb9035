//! A program that writes no trace, and lets you look inside it until its standard input ends.
//!
//! ```sh
//! cargo run --example listening
//! ringtrace top PID
//! ringtrace capture PID --for 2s --open
//! ```

use std::io;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{Builder, sleep};
use std::time::Duration;

use ringtrace::{counter, span};

fn worker(jobs: Receiver<u64>) {
    for job in jobs {
        let _job = span!("job", cat = "app", job);
        drop(span!("parse", cat = "app"));
        let _query = span!("query", cat = "db");
        sleep(Duration::from_micros(if job % 50 == 0 {
            20_000
        } else {
            300
        }));
        counter("jobs done", job);
    }
}

/// Each round takes a minute, so `top` finds one open.
fn compactor() {
    loop {
        if ringtrace::is_enabled() {
            let _round = span("compact");
            sleep(Duration::from_secs(60));
        }
        sleep(Duration::from_millis(10));
    }
}

/// Works until standard input ends.
pub fn run() -> io::Result<()> {
    ringtrace::listen()?;
    let (jobs, inbox) = sync_channel(4);
    Builder::new()
        .name("worker".into())
        .spawn(|| worker(inbox))?;
    Builder::new().name("compactor".into()).spawn(compactor)?;
    Builder::new().spawn(move || (1..).try_for_each(|job| jobs.send(job)))?;
    println!("process {} is ready", std::process::id());
    io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
}

fn main() -> io::Result<()> {
    run()
}
