//! Completes a trace from the black box that its process left.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use ringtrace::__private::black_box::{
    Checkpoint, FORMAT_VERSION, HEADER_WORDS, MAGIC, decode, hash, region_words, word,
};
use ringtrace::__private::{Collector, Context, Frame, TrackState};
use ringtrace_core::clock::Segment;
use ringtrace_core::record::registry::Registry;
use ringtrace_core::record::ring::Region;
use ringtrace_core::record::slot::Address;
use ringtrace_trace::Field;
use ringtrace_writer::chrome::FILTER;
use ringtrace_writer::{
    Event, Format, Kind, LockedFile, Object, Sink, TraceFile, UNTRACKED, Value, WholeFile,
    black_box_path, path_error,
};

use super::trailer::Trailer;

/// What [`recover`] added to a trace.
#[derive(Clone, Copy, Debug)]
pub struct Recovered {
    /// Events that were in the rings.
    pub events: usize,
    /// Spans that were open at the end.
    pub open_spans: usize,
}

/// The process that is gone.
struct DeadProcess {
    texts: HashMap<Address, &'static str>,
    clock: Segment,
    pid: u32,
    damaged: Cell<bool>,
}

impl Context for DeadProcess {
    fn text(&self, address: Address) -> &'static str {
        let found = if address.len == 0 {
            Some("")
        } else {
            self.texts.get(&address).copied()
        };
        self.damaged.set(self.damaged.get() || found.is_none());
        found.unwrap_or("")
    }

    /// The clock's last known rate, extended in both directions.
    fn segment_at(&self, ticks: u64) -> Segment {
        let start = ticks.min(self.clock.start);
        let back = Segment {
            start,
            nanos: 0,
            ..self.clock
        }
        .nanos_at(self.clock.start);
        Segment {
            start,
            nanos: self.clock.nanos.saturating_sub(back),
            ..self.clock
        }
    }

    fn now(&self) -> u64 {
        self.clock.nanos
    }

    fn pid(&self) -> u32 {
        self.pid
    }

    fn fields(&self, bytes: &[u8]) -> Option<Object> {
        // A packed object never starts as the JSON text of version 1 does.
        let Some(members) = bytes.strip_prefix(b",") else {
            return Object::unpack(bytes);
        };
        let (text, mut fields) = ([b"{", members, b"}"].concat(), Object::default());
        serde_json::from_slice::<serde::de::IgnoredAny>(&text).ok()?;
        let verbatim = |value: Field<'_>| Value::Verbatim(value.to_json());
        Field::Json(&text).members(|key, it| fields.push(key.text().into_owned(), verbatim(it)));
        Some(fields)
    }

    fn malformed(&self) {
        self.damaged.set(true);
    }
}

fn damaged(what: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("it is damaged: {what}"))
}

/// Completes the trace at `path` in place, atomically, and removes its black box. `None` if it has none.
/// On any error, both files stay as they were. It leaks memory.
pub fn recover(path: &Path) -> io::Result<Option<Recovered>> {
    let file = LockedFile::existing(path)?;
    let side_path = black_box_path(path);
    let about_side = |error| path_error("recover from", &side_path, &error);
    let mut side = match File::open(&side_path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened.map_err(about_side)?,
    };
    let (mut checkpoint, regions) = read_side_file(&mut side).map_err(about_side)?;
    reconcile_stacks(&mut checkpoint, &regions).map_err(about_side)?;
    let (pid, mark, origin) = (checkpoint.pid, checkpoint.mark, checkpoint.origin);
    let mut collector = resume(checkpoint, regions).map_err(about_side)?;

    let mut out = WholeFile::replace(file)?;
    let min_duration = copy_up_to_checkpoint(path, mark.len, origin, &mut out)?;
    let mut trace = TraceFile::continuing(out, Format::Json, pid);
    if mark.unexplained > 0 {
        trace.event(&Event::new(
            Kind::Dropped(mark.unexplained),
            UNTRACKED,
            collector.decoder.now,
        ));
    }
    let mut sink = Trailer::read(path, mark.len, trace, min_duration)?;
    collector.pull(&mut sink);
    let (mut trace, between_polls, stacks) = (sink.trace, sink.open, sink.stacks);
    let mut open_spans = between_polls.len();
    // The program lived at least until its checkpoint, which an idle one renews too.
    let now = Some(collector.decoder.now).filter(|now| collector.states().all(|it| it.last < *now));
    trace.open_spans(now, |add| {
        collector.open_spans(false, &mut |event| {
            open_spans += usize::from(!matches!(event.kind, Kind::ThreadName(_)));
            add(event);
        });
        for object in between_polls.into_values().map(|it| it.1).chain(stacks) {
            let raw = &[object];
            add(&Event {
                raw,
                ..Event::new(Kind::Raw, pid, 0)
            });
        }
    });
    if collector.decoder.context.damaged.get() {
        return Err(about_side(damaged(
            "a ring holds records that make no sense",
        )));
    }
    let events = trace.finish()?;
    // If this is never reached, a second run cuts the trace at the same place and adds the same events.
    fs::remove_file(&side_path).map_err(|error| path_error("delete", &side_path, &error))?;
    Ok(Some(Recovered { events, open_spans }))
}

/// Returns the minimum duration that the trace's header states, or 0.
fn copy_up_to_checkpoint(
    path: &Path,
    len: u64,
    origin: u64,
    out: &mut WholeFile,
) -> io::Result<u64> {
    let unreadable = |error| path_error("read", path, &error);
    let mut trace = File::open(path).map_err(unreadable)?.take(len);
    let mut start = Vec::new();
    (&mut trace)
        .take(4096)
        .read_to_end(&mut start)
        .map_err(unreadable)?;
    let is_the_one = String::from_utf8_lossy(&start).contains(&format!(r#""unix_ns":"{origin}""#));
    let min_duration = stated_min_duration(&start).unwrap_or(0);
    if is_the_one
        && io::copy(
            &mut io::BufReader::with_capacity(1 << 18, start.chain(trace)),
            out,
        )? == len
    {
        return Ok(min_duration);
    }
    let cause = io::Error::new(
        ErrorKind::InvalidData,
        "it has been replaced or cut since its black box was written",
    );
    Err(path_error("recover", path, &cause))
}

/// The line may be cut short by a long list of categories, so it is not parsed.
fn stated_min_duration(header: &[u8]) -> Option<u64> {
    let header = String::from_utf8_lossy(header);
    let line =
        (header.lines()).find(|line| line.starts_with(&format!(r#"{{"name":"{FILTER}","#)))?;
    let (_, rest) = line.split_once(r#""args":{"min_duration_ns":"#)?;
    rest.split([',', '}']).next()?.parse().ok()
}

fn read_side_file(side: &mut File) -> io::Result<(Checkpoint, Vec<Region>)> {
    let size = side.metadata()?.len();
    let mut read = |offset: u64, len: u64| {
        if offset.checked_add(len).is_none_or(|end| end > size) {
            return Err(damaged("it is cut short"));
        }
        let mut bytes = vec![0; len as usize];
        side.seek(SeekFrom::Start(offset))?;
        side.read_exact(&mut bytes).map(|()| bytes)
    };
    let words_of = |bytes: Vec<u8>| {
        bytes
            .as_chunks()
            .0
            .iter()
            .map(|word| u64::from_ne_bytes(*word))
            .collect::<Vec<_>>()
    };

    let start = words_of(read(0, 16)?);
    if start[word::MAGIC] != MAGIC {
        return Err(damaged("it does not start as a black box does"));
    }
    if !(1..=FORMAT_VERSION).contains(&start[word::VERSION]) {
        let cause = format!(
            "it has format version {}, and this ringtrace reads up to version {FORMAT_VERSION}: use a newer one",
            start[word::VERSION]
        );
        return Err(io::Error::new(ErrorKind::InvalidData, cause));
    }
    let header = words_of(read(0, 8 * HEADER_WORDS as u64)?);
    let (capacity, current) = (header[word::CAPACITY], header[word::CURRENT]);
    let offsets = header[word::REGIONS..].get(..header[word::REGION_COUNT] as usize);
    let Some(offsets) = offsets
        .filter(|offsets| !offsets.is_empty() && (2..size).contains(&capacity) && current < 2)
    else {
        return Err(damaged("its header makes no sense"));
    };
    let entry = &header[word::CHECKPOINTS + 3 * current as usize..];
    let bytes = read(entry[0], entry[1])?;
    let checkpoint = (hash(&bytes) == entry[2]).then(|| decode(&bytes)).flatten();
    let checkpoint = checkpoint.ok_or_else(|| damaged("its checkpoint does not match its hash"))?;

    let region = |&offset: &u64| {
        let words = words_of(read(offset, 8 * region_words(capacity as usize) as u64)?);
        let words: Vec<_> = words.into_iter().map(AtomicU64::new).collect();
        Region::new(Arc::new(words), capacity as usize)
            .ok_or_else(|| damaged("a ring is cut short"))
    };
    Ok((
        checkpoint,
        offsets.iter().map(region).collect::<io::Result<_>>()?,
    ))
}

/// A thread that was in mid-event when the stream started puts that event in its old ring, outside the file.
/// If no pass followed, its stack in the checkpoint is not the one that its new ring begins with. The spans
/// that make the difference count as lost.
fn reconcile_stacks(checkpoint: &mut Checkpoint, regions: &[Region]) -> io::Result<()> {
    for region in regions.iter().filter(|region| region.serial() != 0) {
        let read = checkpoint.rings.get(&region.serial()).copied();
        let [head, tail] = region.head_and_tail();
        if read.unwrap_or(head) > 0 || tail == 0 {
            continue;
        }
        let depth = region.first_depth() as usize;
        if depth > region.capacity() {
            return Err(damaged("a ring's depth makes no sense"));
        }
        let states = &mut checkpoint.states;
        let known = states.iter().position(|state| state.tid == region.tid());
        let state = known.unwrap_or(states.len());
        states.extend(known.is_none().then(|| TrackState::new(region.tid())));
        let frames = &mut states[state].frames;
        checkpoint.mark.unexplained += frames.len().abs_diff(depth) as u64;
        frames.resize(depth, Frame::unknown());
    }
    Ok(())
}

/// A collector at the start of a pass, in the state that the dead process's had at its checkpoint.
fn resume(checkpoint: Checkpoint, mut regions: Vec<Region>) -> io::Result<Collector<DeadProcess>> {
    let mut texts = HashMap::new();
    let mut rings = Vec::new();
    regions.sort_by_key(Region::serial);
    for region in regions.into_iter().filter(|region| region.serial() != 0) {
        let [head, tail] = region.head_and_tail();
        let listed = checkpoint.rings.get(&region.serial()).copied();
        if listed.is_none() && head != 0 {
            // Its thread ended, and all of it is in the trace.
            continue;
        }
        let read = listed.unwrap_or(0);
        if head > read
            || tail
                .checked_sub(read)
                .is_none_or(|left| left > region.capacity() as u64)
        {
            return Err(damaged("a ring's position makes no sense"));
        }
        let log = region
            .texts()
            .ok_or_else(|| damaged("a ring's names are unreadable"))?;
        texts.extend(
            log.into_iter()
                .map(|(address, text)| (address, &*text.leak())),
        );
        rings.push((region, read));
    }
    let registry = Box::leak(Box::new(Registry::restored(rings)));
    let process = DeadProcess {
        texts,
        clock: checkpoint.clock,
        pid: checkpoint.pid,
        damaged: Cell::new(false),
    };
    let mut collector = Collector::new(registry, process);
    // A release would forget the open spans of all but the last threads that have no ring here.
    collector.hold(true);
    collector.begin_pass();
    checkpoint
        .states
        .into_iter()
        .for_each(|state| collector.resume(state));
    for (ticket, event) in checkpoint.unpaired {
        collector.decoder.pairs.add(ticket, event, &mut ());
    }
    Ok(collector)
}
