//! A Bevy app without a window, whose recording starts late, and whose thirtieth frame is slow.

use std::io;
use std::time::Duration;

use bevy_app::{App, Update};
use bevy_ecs::prelude::*;
use bevy_log::{BoxedLayer, LogPlugin};
use ringtrace::Stream;

fn ringtrace_layer(_: &mut App) -> Option<BoxedLayer> {
    // Bevy calls every system's span `system`, and puts the system's name in a field.
    let name = |span: &ringtrace::SpanOrEvent| match span.metadata().name() {
        "system" | "schedule" => Some(span.field("name")?.trim_matches('"').to_owned()),
        _ => None,
    };
    Some(Box::new(ringtrace::layer().name_with(name)))
}

ringtrace::watch_waits!();

fn record() -> io::Result<Stream> {
    ringtrace::listen()?;
    Stream::flight_recorder(Duration::from_secs(5), 64 << 20)
        .stacks(true)
        .dump_when_slower_than("update", Duration::from_millis(50), "dumps/slow.json")
        .start()
}

fn load_zone(mut frame: Local<u32>) {
    *frame += 1;
    if *frame == 30 {
        std::thread::sleep(Duration::from_millis(200));
    }
}

fn main() -> io::Result<()> {
    let mut app = App::new();
    app.add_plugins(LogPlugin {
        custom_layer: ringtrace_layer,
        ..LogPlugin::default()
    });
    app.add_systems(Update, load_zone);
    app.update();
    let stream = record()?;
    (2..=30).for_each(|_| app.update());
    stream.dump("dumps/slow.last.json").map(drop)
}
