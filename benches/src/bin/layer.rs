//! What a `tracing` span costs through the layer, beside an empty layer and tracing-chrome, and what
//! overload does to memory.
//!
//! A span is created, entered, exited and closed. The subscribers take turns, a burst each, and the
//! writers catch up between bursts. Each figure is given for the best burst and for the median one.
//! With the argument `memory` it measures the overload instead.

use std::cell::Cell;
use std::hint::black_box;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use ringtrace::{LayerStyle, Stream};
use ringtrace_benches::quantile;
use tracing::dispatcher::{Dispatch, with_default};
use tracing_chrome::ChromeLayerBuilder;
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;

const BURST: u32 = 5_000;
const ROUNDS: usize = 301;

struct Empty;

impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for Empty {}

/// The least that any layer on this recorder can cost: two clock reads and two records, and no table.
struct Bare;

impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for Bare {
    fn on_enter(&self, _: &tracing::Id, _: Context<'_, S>) {
        OPEN.set(Some(ringtrace::span("span")));
    }

    fn on_exit(&self, _: &tracing::Id, _: Context<'_, S>) {
        OPEN.set(None);
    }
}

thread_local! {
    static OPEN: Cell<Option<ringtrace::Span>> = const { Cell::new(None) };
}

fn dispatch(
    layer: impl tracing_subscriber::Layer<tracing_subscriber::Registry> + Send + Sync,
) -> Dispatch {
    Dispatch::new(tracing_subscriber::registry().with(layer))
}

fn plain(_: u32) {
    drop(tracing::info_span!("span").entered());
}

fn with_fields(number: u32) {
    drop(tracing::info_span!("span", number, route = "/users").entered());
}

fn event(number: u32) {
    tracing::info!(number, "served");
}

fn burst(dispatch: &Dispatch, work: fn(u32)) -> f64 {
    with_default(dispatch, || {
        let start = Instant::now();
        (0..BURST).for_each(|number| work(black_box(number)));
        start.elapsed().as_nanos() as f64 / f64::from(BURST)
    })
}

fn costs() -> io::Result<()> {
    let stream = Stream::to_writer(io::sink())
        .capacity(1 << 17)
        .flush_interval(Duration::MAX)
        .start()?;
    let chrome = ChromeLayerBuilder::new().writer(io::sink());
    let (chrome, chrome_guard) = chrome.include_args(true).include_locations(false).build();
    let chrome = dispatch(chrome);
    let subscribers = [
        ("empty layer", true, dispatch(Empty)),
        ("a bare ringtrace::span", true, dispatch(Bare)),
        ("ringtrace, gate off", false, dispatch(ringtrace::layer())),
        ("ringtrace", true, dispatch(ringtrace::layer())),
        (
            "ringtrace, async style",
            true,
            dispatch(ringtrace::layer().style(LayerStyle::Async)),
        ),
    ];
    let works = [
        ("span", plain as fn(u32)),
        ("span with two fields", with_fields),
        ("event with a message and a field", event),
    ];
    for (title, work) in works {
        let mut samples = vec![Vec::new(); subscribers.len()];
        for _ in 0..ROUNDS {
            for ((_, on, dispatch), samples) in subscribers.iter().zip(&mut samples) {
                ringtrace::set_enabled(*on);
                samples.push(burst(dispatch, work));
                ringtrace::flush_trace()?;
            }
        }
        // Apart from the others, which its writer would disturb: its flush only asks, and does not wait.
        let chrome_burst = |_| {
            let nanos = burst(&chrome, work);
            chrome_guard.flush();
            std::thread::sleep(Duration::from_millis(30));
            nanos
        };
        samples.push((0..ROUNDS / 10).map(chrome_burst).collect());
        println!("{title}");
        let names = subscribers.iter().map(|subscriber| subscriber.0);
        for (name, times) in names.chain(["tracing-chrome"]).zip(&samples) {
            let [best, median] = [0.0, 0.5].map(|share| {
                let [nanos, empty] =
                    [times, &samples[0]].map(|times| quantile(times.clone(), share));
                format!(
                    "{nanos:>7.1} ns {:>+8.1} ns {:>6.2}x",
                    nanos - empty,
                    nanos / empty
                )
            });
            println!("  {name:<24}best {best}    median {median}");
        }
    }
    ringtrace::stop_streaming()?;
    assert_eq!(stream.dropped(), 0, "a refused span would be cheaper");
    Ok(())
}

/// A disk that takes about 20 MB a second.
struct Slow;

impl Write for Slow {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        std::thread::sleep(Duration::from_nanos(50) * bytes.len() as u32);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn resident_megabytes() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let kilobytes = line.and_then(|line| line.split_whitespace().next()?.parse::<f64>().ok());
    kilobytes.map_or("?".into(), |kilobytes| format!("{:.1}", kilobytes / 1024.0))
}

fn overload(title: &str, dispatch: &Dispatch) {
    let sizes = [0; 4].map(|_| {
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(250) {
            burst(dispatch, with_fields);
        }
        resident_megabytes()
    });
    println!("  {title:<24}{}", sizes.join("  "));
}

fn main() -> io::Result<()> {
    if std::env::args().nth(1).as_deref() != Some("memory") {
        return costs();
    }
    println!("resident MB after each quarter second of overload");
    let stream = Stream::to_writer(Slow).start()?;
    overload("ringtrace", &dispatch(ringtrace::layer()));
    overload(
        "ringtrace, async style",
        &dispatch(ringtrace::layer().style(LayerStyle::Async)),
    );
    ringtrace::stop_streaming()?;
    println!(
        "  ({} written, {} dropped)",
        stream.written(),
        stream.dropped()
    );
    let (chrome, guard) = ChromeLayerBuilder::new()
        .writer(Slow)
        .include_args(true)
        .build();
    overload("tracing-chrome", &dispatch(chrome));
    // Its backlog would take many seconds to write.
    std::mem::forget(guard);
    Ok(())
}
