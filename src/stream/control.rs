//! Starting, flushing and stopping the one stream.

use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};

use ringtrace_writer::Writer;

use super::builder::{Options, StreamBuilder, Target, check_capacity, invalid};
use super::dumps::{self, Triggers};
use super::ending;
use super::open::{identity, open_all};
use super::ring_source::RingSource;
use super::running::{self, Running};
use crate::collect::live;
use crate::os::{self, PerProcess, lock};
use crate::{env, same_run};
use ringtrace_core::gate;
use ringtrace_core::record::DEFAULT_BUFFER_LIMIT;
use ringtrace_core::record::local::registry;
use ringtrace_core::record::ring::RingConfig;

/// Held while a stream starts or stops, and while the rings are read without one. Its value is the
/// capacity that applies when there is no stream.
static CONTROL: PerProcess<Mutex<usize>> = PerProcess::new(|| Mutex::new(DEFAULT_BUFFER_LIMIT));

/// Runs `work` with no start or stop under way. It gets the capacity that applies without a stream.
pub(super) fn exclusively<T>(work: impl FnOnce(&mut usize) -> T) -> io::Result<T> {
    // The writer would wait for itself; a global allocator, for the call that it interrupted.
    if !os::may_wait() {
        return Err(io::Error::new(
            ErrorKind::Deadlock,
            "a stream cannot be controlled from inside ringtrace, as from its sink",
        ));
    }
    Ok(with_control(work))
}

/// The same for a thread of the library that no stream waits for.
pub(super) fn with_control<T>(work: impl FnOnce(&mut usize) -> T) -> T {
    os::never_waiting(|| work(&mut lock(CONTROL.get())))
}

/// Has the writer run `job`, and waits for its answer. With no stream, runs `otherwise` instead.
/// `None` if the process is exiting and the writer has gone.
pub(super) fn on_writer<T: Send + 'static>(
    job: impl FnOnce(&mut Writer<RingSource>, usize) -> T + Send + 'static,
    otherwise: impl FnOnce() -> T,
) -> io::Result<Option<T>> {
    // Sent under the lock, so it comes before any stop; awaited outside it, so it delays nobody else.
    let asked = exclusively(
        |idle_capacity| match without_ousted_clients(*idle_capacity) {
            Some(running) => Ok(running.writer.ask({
                let capacity = running.capacity;
                move |writer| job(writer, capacity)
            })),
            None => Err(otherwise()),
        },
    )?;
    Ok(asked.map_or_else(Some, |answer| {
        os::never_waiting(|| os::receive(&answer).ok())
    }))
}

/// The stream that runs. One for clients is stopped if the program has begun to record for itself.
pub(super) fn without_ousted_clients(idle_capacity: usize) -> Option<Arc<Running>> {
    if running::current()?.is_for_clients && gate::has_unread() {
        let _ = stop(idle_capacity);
    }
    running::current()
}

pub(super) fn start(mut builder: StreamBuilder) -> io::Result<Arc<Running>> {
    if cfg!(all(target_family = "wasm", target_os = "unknown")) {
        return Err(io::Error::new(
            ErrorKind::Unsupported,
            "this target has no threads or files to stream with",
        ));
    }
    builder.check()?;
    // `report` advises these variables, so they hold however the stream is started.
    builder.options.stacks |= env::parsed("RINGTRACE_STACKS", env::parse_flag) == Some(true);
    builder.options.thread_states |=
        env::parsed("RINGTRACE_THREAD_STATES", env::parse_flag) == Some(true);
    if env::non_blank("RINGTRACE_FILE").is_some() {
        same_run::tell_descendants();
    }
    exclusively(|idle_capacity| start_locked(builder, *idle_capacity))?
}

pub(super) fn start_locked(
    builder: StreamBuilder,
    idle_capacity: usize,
) -> io::Result<Arc<Running>> {
    let filter = builder.check()?;
    let StreamBuilder {
        target,
        options,
        mut others,
    } = builder;
    let when_full = options.when_full;
    others.insert(0, (target, options));
    let (running, triggers) = ending::uninterrupted(move || replace_stream(others, idle_capacity))?;
    // Not on that thread, which must not block: in a library's constructor it would wait for the
    // loader's lock, which the caller holds.
    running.await_start(when_full).inspect_err(|_| {
        let _ = finish();
        go_idle(idle_capacity);
    })?;
    triggers.install();
    if running.is_for_clients {
        gate::lend();
    } else {
        filter.install();
        gate::set_enabled(true);
    }
    Ok(running)
}

/// Finalizes any running stream, and makes one with these sinks the current one.
fn replace_stream(
    sinks: Vec<(Target, Options)>,
    idle_capacity: usize,
) -> io::Result<(Arc<Running>, Triggers)> {
    let options = sinks[0].1.clone();
    let flight = sinks
        .iter()
        .find(|(target, _)| matches!(target, Target::Flight { .. }));
    let dumps = flight.map_or(&options, |(_, options)| options).clone();
    let triggers = Triggers::new(&dumps)?;
    #[cfg(feature = "tracing")]
    let min_duration = sinks.iter().map(|(_, options)| options.min_duration).max();
    #[cfg(feature = "tracing")]
    let rotates = sinks.iter().any(|(_, options)| options.rotate.is_some());
    let mut paths = sinks
        .iter()
        .filter_map(|(target, _)| identity(target.path()?));
    let reuses_path =
        running::current().is_some_and(|old| paths.any(|path| old.paths.contains(&path)));
    let open = || open_all(sinks).and_then(|opened| triggers.take_signals().map(|()| opened));
    // A bad path must leave a running stream alone, so it is opened first; but that stream's own
    // path is free only once it has stopped. The gate stays on in between.
    let opened = if reuses_path {
        let _ = finish();
        open()
    } else {
        let opened = open()?;
        let _ = finish();
        Ok(opened)
    };
    #[cfg(feature = "tracing")]
    crate::layer::limits::set(min_duration.unwrap_or_default(), &dumps.slow_spans, rotates);
    let running = opened.and_then(|opened| Running::start(opened, &options));
    let running = Arc::new(running.inspect_err(|_| go_idle(idle_capacity))?);
    running::set_current(Some(Arc::clone(&running)));
    ending::watch(&running);
    Ok((running, triggers))
}

/// Finalizes the stream, if there is one. Its error stays readable through its handles.
fn finish() -> io::Result<()> {
    let Some(running) = running::current() else {
        return Ok(());
    };
    gate::take_back();
    dumps::settle();
    running.ask_to_stop();
    let outcome = running.join();
    if !running.is_for_clients {
        gate::mark_read();
    }
    ending::unwatch();
    running::set_current(None);
    outcome
}

fn go_idle(capacity: usize) {
    ending::restore_gate();
    registry().set_ring_config(RingConfig::in_memory(capacity));
    gate::next_epoch();
}

pub(super) fn stop(idle_capacity: usize) -> io::Result<()> {
    if running::current().is_none() {
        return Ok(());
    }
    // The gate first, so that the last pass leaves as little as possible behind.
    ending::restore_gate();
    let outcome = finish();
    go_idle(idle_capacity);
    outcome
}

/// Writes all that was recorded before the call, and leaves the file complete. The stream goes on.
///
/// Returns the events that this call wrote to the stream's first destination: 0 with no stream, and for a
/// flight recorder. It waits for as long as the slowest takes.
///
/// # Errors
///
/// If this write failed, or if a failed write or a destination's full queue has lost events since the last flush.
pub fn flush_trace() -> io::Result<usize> {
    // Asked for under the lock, so it comes before any stop; awaited outside it, so it delays nobody else.
    let asked =
        exclusively(|_| running::programs_own().map(|running| (running.writer.flush(), running)))?;
    asked.map_or(Ok(0), |(answer, running)| {
        os::never_waiting(|| running.await_flush(&answer))
    })
}

/// Writes what is left, closes the file, and puts the gate back as it was before the stream. Spans that
/// are still open stay in the file as `B` events.
///
/// With no stream it does nothing. A normal exit of the process does the same by itself.
///
/// # Errors
///
/// If the last write failed, or if events were lost and no flush or later write has followed.
pub fn stop_streaming() -> io::Result<()> {
    exclusively(|idle_capacity| running::programs_own().map_or(Ok(()), |_| stop(*idle_capacity)))?
}

/// Stops and finalizes any stream, then discards all that is buffered, drop counts included. A span that
/// is open now will leave no end behind.
///
/// # Errors
///
/// Those of [`stop_streaming`]. The buffers are cleared all the same.
pub fn clear_trace() -> io::Result<()> {
    exclusively(|idle_capacity| {
        let stopped = stop(*idle_capacity);
        live::collector().clear();
        registry().pool.trim(0);
        gate::mark_read();
        #[cfg(feature = "tracing")]
        crate::layer::open_spans::clear();
        stopped
    })?
}

/// Sets the most records that a thread may have waiting when there is no stream; a stream has its own capacity.
/// A thread moves to a ring of the new size at its next event, and what it has buffered stays.
///
/// # Errors
///
/// If `records` is under 2 or over 33,554,432.
///
/// ```
/// ringtrace::set_capacity(1 << 20)?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn set_capacity(records: usize) -> io::Result<()> {
    check_capacity(records)?;
    exclusively(|idle_capacity| {
        *idle_capacity = records;
        if running::current().is_none() {
            go_idle(records);
        }
    })
}

/// Sets the most memory that the waiting records of all threads may take together, with a stream or without.
/// Beyond it, events are refused and counted. The last quarter is kept for threads that have little waiting, so
/// a busy one cannot starve the others. A black box's rings are in its file, and do not count.
///
/// Until this is called, the limit is [`DEFAULT_MEMORY_LIMIT`](crate::DEFAULT_MEMORY_LIMIT) at the default capacity.
/// With any other capacity there is none.
///
/// # Errors
///
/// If `bytes` is under 64 KiB.
///
/// ```
/// ringtrace::set_memory_limit(16 << 20)?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn set_memory_limit(bytes: usize) -> io::Result<()> {
    if bytes < 64 << 10 {
        return Err(invalid(format!(
            "the memory limit must be at least 64 KiB, not {bytes} bytes"
        )));
    }
    registry().pool.set_limit(bytes);
    Ok(())
}
