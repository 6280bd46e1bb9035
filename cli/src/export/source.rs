//! What the first events of a file say about the recording that it belongs to.

use anyhow::Result;
use ringtrace::__private::black_box::hash;
use ringtrace_trace::calls::{Keep, Trace};
use ringtrace_trace::input::{segment, segments_after};
use ringtrace_trace::spans::Window;
use ringtrace_trace::{Input, TraceEvent};
use ringtrace_writer::chrome::HOST;

/// What tells an input from any other. Nothing in it changes when that is compressed, moved or copied.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceKey {
    /// Its series of segments, or its process's dumps, or else its name.
    pub recording: String,
    /// A segment's number, a dump's time in microseconds, and else 0.
    pub number: u64,
    /// A hash of its first event, since a process can use one name twice.
    pub first: u32,
}

impl SourceKey {
    pub fn file_name(&self) -> String {
        let (recording, number, first) = (&self.recording, self.number, self.first);
        format!("{recording}.{number:06}.{first:08x}.v2.parquet")
    }

    /// Files of version 1 have no version in their names.
    pub fn of_file_name(name: &str) -> Option<Self> {
        let stem = name.strip_suffix(".parquet")?;
        let mut parts = stem.strip_suffix(".v2").unwrap_or(stem).rsplitn(3, '.');
        Some(Self {
            first: u32::from_str_radix(parts.next()?, 16).ok()?,
            number: parts.next()?.parse().ok()?,
            recording: parts.next()?.to_owned(),
        })
    }

    /// Whether it is a later segment or dump of `earlier`'s recording.
    pub fn follows(&self, earlier: &Self) -> bool {
        self.recording == earlier.recording && (1..self.number).contains(&earlier.number)
    }
}

pub struct Source {
    pub input: Input,
    pub key: SourceKey,
    /// What the ids of its spans are made from.
    pub seed: u64,
    /// The end of its first event.
    pub start: i64,
    /// It is a dump or a capture, and so may overlap others.
    pub is_dump: bool,
    /// A later part of its recording is known, so the spans that it leaves open get their rows there.
    pub goes_on: bool,
}

impl Source {
    pub fn peek(input: Input) -> Result<Self> {
        const HEADER_IS_OVER: &str = "the header is over";
        let (mut recording, mut host, mut first, mut start) = (None, String::new(), 0, 0);
        let mut window = Window::default();
        let outcome = input.read("opening", &mut |event: &TraceEvent<'_>| {
            window.note(event);
            if let Some(extent) = event.extent() {
                first = hash(format!("{extent:?} {}", event.name.text()).as_bytes()) as u32;
                start = extent.1;
                anyhow::bail!(HEADER_IS_OVER);
            } else if event.is_named("process_name") && recording.is_none() {
                host = event.args.get(HOST).text().into_owned();
            } else if let Some(anchor) = event.anchor() {
                let pid = event.pid.scaled(0).unwrap_or(0);
                recording.get_or_insert(format!("{host} {pid} {anchor}"));
            }
            Ok(())
        });
        let is_real = |error: &anyhow::Error| error.downcast_ref() != Some(&HEADER_IS_OVER);
        outcome.err().filter(is_real).map_or(Ok(()), Err)?;

        let path = std::path::absolute(&input.path)?;
        let whole = path.to_string_lossy();
        let (stem, number) =
            segment(&path).unwrap_or((whole.strip_suffix(".gz").unwrap_or(&whole), 0));
        // Without an anchor, only its place tells one recording from another.
        let seed = hash(recording.as_deref().unwrap_or(stem).as_bytes());
        let is_dump = window.is_dump || number == 0 && window.start(&path) > Some(0);
        let (name, number) = match is_dump {
            true => ("dump", (window.last() / 1000).max(1).cast_unsigned()),
            false => (
                stem.rsplit(std::path::is_separator).next().unwrap_or(stem),
                number,
            ),
        };
        // Engines pass over a name that starts with either.
        let name = String::from_iter(name.trim_start_matches(['.', '_']).chars().take(50));
        let (recording, goes_on) = (format!("{name}-{seed:016x}"), false);
        let key = SourceKey {
            recording,
            number,
            first,
        };
        Ok(Self {
            input,
            key,
            seed,
            start,
            is_dump,
            goes_on,
        })
    }

    /// Puts each recording's parts in order, and notes which go on.
    pub fn sort(sources: &mut [Self]) {
        sources.sort_by(|a, b| a.key.cmp(&b.key));
        for at in 1..sources.len() {
            let (earlier, later) = (&sources[at - 1].key, &sources[at].key);
            sources[at - 1].goes_on = later.follows(earlier)
                || sources[at].is_dump && later.recording == earlier.recording;
        }
    }

    /// Whether the next segment of its recording lies beside it.
    pub fn is_followed_on_disk(&self) -> bool {
        let mut later = segments_after(&self.input.path).into_iter();
        let next = later.find_map(|path| Self::peek(Input::once(&path)).ok());
        !self.is_dump && next.is_some_and(|next| next.key.follows(&self.key))
    }

    /// Shows `each` the sources in order, with their traces. Another thread reads one ahead.
    pub fn read_each(
        sources: &[Self],
        mut each: impl FnMut(&Self, Result<Trace>) -> Result<()>,
    ) -> Result<()> {
        std::thread::scope(|scope| {
            let (traces, inbox) = crossbeam_channel::bounded(0);
            let read = |source: &Self| Trace::new(None, Keep::All).read_part(&source.input);
            let read_all = move || sources.iter().all(|it| traces.send(read(it)).is_ok());
            ringtrace_trace::thread().spawn_scoped(scope, read_all)?;
            (sources.iter().zip(inbox)).try_for_each(|(source, trace)| each(source, trace))
        })
    }
}
