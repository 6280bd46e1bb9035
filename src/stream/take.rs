//! Handing events to the application. During a stream only the writer empties rings, so these get a copy.

use std::io;
use std::path::Path;

use ringtrace_writer::{Pump, Source, TraceFile};

use super::control::on_writer;
use super::feed::Feed;
use super::open::process;
use crate::collect::live;
use crate::collect::snapshot::Snapshot;
use crate::collect::tap::Tap;
use crate::os;
use crate::pid_path::expand;
use crate::raw::Event;
use ringtrace_core::record::local::registry;
use ringtrace_core::{clock, gate};

/// Makes a pass, and lends the copy that the writer keeps from now on.
fn with_copy<T>(
    pump: &mut Pump<Feed>,
    capacity: usize,
    work: impl FnOnce(&mut Tap, &mut Feed) -> T,
) -> T {
    let new = || Tap::copy(os::pid(), capacity);
    pump.source().tap.get_or_insert_with(new);
    // A failed write is the stream's to report.
    let _ = pump.pass();
    let feed = pump.source();
    let mut tap = feed.tap.take().unwrap_or_else(new);
    let outcome = work(&mut tap, feed);
    feed.tap = Some(tap);
    outcome
}

/// Takes from the writer's copy, or with no stream from the rings, into the tap that `new` makes.
fn take<T: Default + Send + 'static>(new: fn() -> Tap, from: fn(&mut Tap) -> T) -> T {
    let direct = || {
        let mut tap = new();
        live::collector().pass(&mut tap);
        from(&mut tap)
    };
    let copied =
        move |pump: &mut Pump<Feed>, capacity| with_copy(pump, capacity, |tap, _| from(tap));
    on_writer(copied, direct).ok().flatten().unwrap_or_default()
}

/// Removes the buffered records and returns them, by thread. It never waits for a span to end.
///
/// During a stream it asks the writer for a pass and gets a copy, so the file has no hole. From the first
/// such call on, the writer keeps that copy between calls, up to the stream's capacity for each thread
/// and 64 MiB in all (more for a capacity over 262,000). What has no place in it counts as dropped in the
/// snapshot alone.
///
/// ```
/// use ringtrace::RecordKind;
///
/// ringtrace::set_enabled(true);
/// ringtrace::counter("enemies", 3);
/// let snapshot = ringtrace::drain();
/// assert_eq!(snapshot.threads[0].records[0].kind, RecordKind::Counter(3));
/// ```
pub fn drain() -> Snapshot {
    take(Tap::of_records, |tap| {
        tap.take_snapshot(registry().take_refusals())
    })
}

/// Removes the buffered events and returns them as a file would have them, thread by thread, without
/// metadata or drop markers. A span comes once it has ended. During a stream it gets a copy, as
/// [`drain`] does.
///
/// ```
/// ringtrace::set_enabled(true);
/// ringtrace::instant!("login", user = "ada");
/// let events = ringtrace::snapshot_default_buffer();
/// assert_eq!(events[0].args.as_ref().unwrap()["user"], "ada");
/// ```
pub fn snapshot_default_buffer() -> Vec<Event> {
    take(
        || Tap::of_lines(os::pid()),
        |tap| {
            let events = tap.lines().map(Event::from_line).collect();
            tap.clear(false);
            events
        },
    )
}

/// Removes the buffered events and writes them to `path` as a whole trace, with the spans that are still
/// open. Returns the events written. During a stream it gets a copy, as [`drain`] does.
///
/// `.pftrace` picks Perfetto's format, `.gz` compresses, and `{pid}` becomes the process id. It says on
/// stderr if events were dropped, or if the gate was never on.
///
/// # Errors
///
/// If the path cannot be written. The events stay buffered, and an existing file stays as it was.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("trace.json");
/// ringtrace::set_enabled(true);
/// drop(ringtrace::span("work"));
/// assert_eq!(ringtrace::save_trace(path)?, 1);
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn save_trace(path: impl AsRef<Path>) -> io::Result<usize> {
    let path = expand(path.as_ref());
    let copied = {
        let path = path.clone();
        move |pump: &mut Pump<Feed>, capacity| {
            with_copy(pump, capacity, |tap, feed| save_copy(&path, tap, feed))
        }
    };
    let direct = {
        let path = path.clone();
        move || save_rings(&path)
    };
    let saved = on_writer(copied, || os::on_own_thread(direct))?;
    let (written, dropped) = saved.unwrap_or_else(|| {
        Err(io::Error::other(format!(
            "cannot write {}: the process is exiting",
            path.display()
        )))
    })?;
    if dropped > 0 {
        os::say(format_args!(
            "{dropped} events were dropped from {}: raise the capacity, or stream the trace",
            path.display()
        ));
    } else if !gate::was_ever_on() {
        os::say(format_args!(
            "{} is empty because tracing was never enabled: call set_enabled(true) first",
            path.display()
        ));
    }
    Ok(written)
}

/// Returns the events written and dropped. The records stay in their rings until the file is in place.
fn save_rings(path: &Path) -> io::Result<(usize, u64)> {
    let mut trace = TraceFile::create(path, &process())?;
    let mut collector = live::collector();
    let reported = collector.reported_drops();
    let bookmark = collector.begin_trial_pass();
    collector.next_file(false);
    let written = trace.pull(|batch| collector.pull(batch)).and_then(|()| {
        collector.open_spans(&mut |event| trace.push_open(event));
        #[cfg(feature = "tracing")]
        crate::layer::open_spans::show(&mut |event| trace.push_open(event));
        trace.commit()
    });
    if written.is_err() {
        collector.rewind(bookmark);
    }
    collector.hold(false);
    collector.release();
    Ok((written?, collector.reported_drops() - reported))
}

fn save_copy(path: &Path, tap: &mut Tap, feed: &mut Feed) -> io::Result<(usize, u64)> {
    let mut trace = TraceFile::create(path, &process())?;
    tap.replay(clock::clock_nanos(), |event| trace.push(event))?;
    // The stream's file has these names, but this one may not. The stream just gives them again.
    feed.collector.forget_names();
    feed.open_spans(&mut |event| trace.push_open(event));
    let saved = (trace.commit()?, tap.dropped());
    tap.clear(true);
    Ok(saved)
}
