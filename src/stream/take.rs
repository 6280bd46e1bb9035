//! Handing events to the application. During a stream only the writer empties rings, so these get a copy.

use std::io;
use std::path::Path;

use ringtrace_core::record::local::registry;
use ringtrace_core::{clock, gate};
use ringtrace_writer::chrome::Objects;
use ringtrace_writer::{Access, Filters, Notice, Reason, Sink, Source, TraceFile, Writer};

use super::builder::fixed_capacity;
use super::control::on_writer;
use super::host::process;
use super::ring_source::RingSource;
use super::running;
use crate::collect::live;
use crate::collect::snapshot::Snapshot;
use crate::collect::snapshot_buffer::SnapshotBuffer;
use crate::os;
use crate::pid_path::expand;
use crate::raw::Event;

/// The bytes of the pool that stay ready for a program that drains in each frame.
const KEPT_BETWEEN_DRAINS: usize = 4 << 20;

/// If any span is open: the time of the last record that has been read, and so is not in the next save.
fn gap(source: &RingSource) -> Option<u64> {
    let states = source.collector.states();
    let in_spans = states.filter(|state| state.frames.iter().any(|frame| !frame.cleared));
    in_spans.map(|state| state.last).max()
}

/// Makes a pass, and lends the copy that is one of the stream's sinks from now on.
fn copy(
    writer: &mut Writer<RingSource>,
    capacity: usize,
) -> (&mut SnapshotBuffer, &mut RingSource) {
    if writer.sink::<SnapshotBuffer>().is_none() {
        let mut buffer = SnapshotBuffer::copy(fixed_capacity(capacity));
        buffer.gap = gap(&writer.source);
        let _ = writer.add(Box::new(buffer));
    }
    // A failed write is the stream's to report.
    let _ = writer.pass(Reason::Request);
    writer.sink().expect("added above")
}

/// Takes from the stream's copy, or with no stream from the rings, into the buffer that `new` makes.
fn take<T: Default + Send + 'static>(
    new: fn() -> SnapshotBuffer,
    from: fn(&mut SnapshotBuffer) -> T,
) -> T {
    let direct = || {
        let mut buffer = new();
        live::collector().pass(&mut buffer);
        registry().pool.trim(KEPT_BETWEEN_DRAINS);
        gate::mark_read();
        from(&mut buffer)
    };
    let copied = move |writer: &mut Writer<RingSource>, capacity| {
        let (buffer, source) = copy(writer, capacity);
        buffer.gap = gap(source);
        from(buffer)
    };
    on_writer(copied, direct).ok().flatten().unwrap_or_default()
}

/// Removes the buffered records and returns them, by thread. It never waits for a span to end.
///
/// During a stream it asks the writer for a pass and gets a copy, so the file has no hole. From the first
/// such call on, the writer keeps that copy between calls, up to 65,536 records for each thread, or the stream's own capacity,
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
    take(SnapshotBuffer::of_records, |buffer| {
        buffer.take_snapshot(registry().take_refusals())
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
    take(SnapshotBuffer::of_events, |buffer| {
        let pid = os::pid();
        let objects = buffer.events().flat_map(|event| Objects::of(&event, pid));
        let events = objects.map(Event::from_object).collect();
        buffer.clear(false);
        events
    })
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
        // The copy has every span, however short, but not what the call sites turned away.
        let statuses = running::current().map_or(Vec::new(), |stream| stream.statuses.clone());
        let categories = statuses.first().map(|first| first.categories());
        let filters = Filters {
            min_duration: 0,
            categories: categories.unwrap_or_default(),
        };
        move |writer: &mut Writer<RingSource>, capacity| {
            let copy = copy(writer, capacity);
            let access = statuses.iter().map(|status| status.access()).collect();
            save_copy(
                TraceFile::create(&path, &process(), &filters, access)?,
                copy,
            )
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
            "{dropped} events were dropped from {}: stream the trace, or raise the capacity",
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
    let mut trace = TraceFile::create(path, &process(), &Filters::default(), Access::default())?;
    let mut source = RingSource::new(None);
    let reported = source.collector.reported_drops();
    gap(&source).inspect(|until| trace.event(&ringtrace_writer::Event::gap(*until)));
    let bookmark = source.collector.begin_trial_pass();
    source.notify(Notice::NextFile);
    #[cfg(feature = "tracing")]
    let found = {
        source.sweeper.sweep(true);
        source.sweeper.clone()
    };
    source.pull(&mut trace);
    trace.open_spans(Some(source.now()), |add| source.open_spans(false, add));
    let written = trace.finish().inspect_err(|_| {
        source.collector.rewind(bookmark);
        #[cfg(feature = "tracing")]
        found.put_back();
    })?;
    gate::mark_read();
    Ok((written, source.collector.reported_drops() - reported))
}

fn save_copy(
    mut trace: TraceFile,
    (buffer, source): (&mut SnapshotBuffer, &mut RingSource),
) -> io::Result<(usize, u64)> {
    buffer.replay(clock::clock_nanos(), &mut trace);
    trace.open_spans(Some(source.now()), |add| {
        source.open_spans(true, &mut |event| {
            if !event.is_about_states() {
                add(event);
            }
        })
    });
    let saved = (trace.finish()?, buffer.dropped());
    buffer.clear(true);
    buffer.gap = gap(source);
    Ok(saved)
}
