//! A game loop with a rare slow frame. A flight recorder catches that frame, and the seconds before it.
//!
//! `cargo run --release --example game [FOLDER]`

use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use ringtrace::{Stream, counter, span};

const FRAMES: u64 = 200;
const FRAME_TIME: Duration = Duration::from_millis(16);
/// The frame in which the player walks into a zone that is not loaded.
const UNLUCKY_FRAME: u64 = 150;

fn main() -> std::io::Result<()> {
    let folder = std::env::args_os()
        .nth(1)
        .map_or("dumps".into(), PathBuf::from);
    let recorder = Stream::flight_recorder(Duration::from_secs(2), 16 << 20)
        .dump_when_slower_than("frame", 6 * FRAME_TIME, folder.join("slow-frame.json"))
        .dump_on_crash(folder.join("crash.json"))
        .start()?;

    for number in 0..FRAMES {
        let _frame = span!("frame", number = number);
        update(number);
        step("render", FRAME_TIME / 2);
        step("wait for vsync", FRAME_TIME / 4);
    }

    ringtrace::stop_streaming()?;
    println!(
        "{} events are in dumps in {}; {} never touched the disk",
        recorder.written(),
        folder.display(),
        recorder.filtered()
    );
    Ok(())
}

fn update(frame: u64) {
    let _update = span("update");
    counter("entities", 500 + frame % 40);
    step("physics", FRAME_TIME / 4);
    if frame == UNLUCKY_FRAME {
        step("load zone", 8 * FRAME_TIME);
    }
}

/// Stands for real work.
fn step(name: &'static str, takes: Duration) {
    let _step = span(name);
    sleep(takes);
}
