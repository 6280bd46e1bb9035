//! What the first events of a file say about the recording that it belongs to.

use std::fmt;

use anyhow::Result;
use ringtrace::__private::black_box::hash;
use ringtrace_writer::chrome::HOST;

use crate::read::{Event, Input, segment, segments_after};

/// What tells an input from any other. Nothing in it changes when that is compressed, moved or copied.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub recording: String,
    /// From 1 for a segment, and else 0.
    pub number: u64,
    /// A hash of its first event, since a process can use one name twice.
    pub first: u32,
}

impl Key {
    pub fn file_name(&self) -> String {
        format!(
            "{}.{:06}.{:08x}.parquet",
            self.recording, self.number, self.first
        )
    }

    pub fn of_file_name(name: &str) -> Option<Self> {
        let mut parts = name.strip_suffix(".parquet")?.rsplitn(3, '.');
        Some(Self {
            first: u32::from_str_radix(parts.next()?, 16).ok()?,
            number: parts.next()?.parse().ok()?,
            recording: parts.next()?.to_owned(),
        })
    }

    /// Whether it is a later segment of `earlier`'s recording.
    pub fn follows(&self, earlier: &Self) -> bool {
        self.recording == earlier.recording && (1..self.number).contains(&earlier.number)
    }
}

pub struct Source {
    pub input: Input,
    pub key: Key,
    /// What the ids of its spans are made from.
    pub seed: u64,
}

/// Ends the reading early.
#[derive(Debug)]
struct HeaderIsOver;

impl fmt::Display for HeaderIsOver {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("the header is over")
    }
}

impl Source {
    pub fn peek(input: Input) -> Result<Self> {
        let (mut recording, mut host, mut first) = (None, String::new(), 0);
        let outcome = input.read("opening", &mut |event: &Event<'_>| {
            if let Some(extent) = event.extent() {
                first = hash(format!("{extent:?} {}", event.name.text()).as_bytes()) as u32;
                anyhow::bail!(HeaderIsOver);
            } else if event.is_named("process_name") && recording.is_none() {
                host = event.args.get(HOST).text().into_owned();
            } else if let Some(anchor) = event.anchor() {
                recording.get_or_insert(format!(
                    "{host} {} {anchor}",
                    event.pid.number().unwrap_or(0)
                ));
            }
            Ok(())
        });
        outcome
            .map(drop)
            .or_else(|error| error.downcast::<HeaderIsOver>().map(drop))?;

        let path = std::path::absolute(&input.path)?;
        let whole = path.to_string_lossy();
        let (stem, number) =
            segment(&path).unwrap_or((whole.strip_suffix(".gz").unwrap_or(&whole), 0));
        // Without an anchor, only its place tells one recording from another.
        let seed = hash(recording.as_deref().unwrap_or(stem).as_bytes());
        let name = stem.rsplit(std::path::is_separator).next().unwrap_or(stem);
        // Engines pass over a name that starts with either.
        let name = String::from_iter(name.trim_start_matches(['.', '_']).chars().take(50));
        Ok(Self {
            key: Key {
                recording: format!("{name}-{seed:016x}"),
                number,
                first,
            },
            input,
            seed,
        })
    }

    /// Whether the next segment of its recording lies beside it.
    pub fn is_followed_on_disk(&self) -> bool {
        let mut later = segments_after(&self.input.path).into_iter();
        let next = later.find_map(|path| Self::peek(Input::once(&path)).ok());
        next.is_some_and(|next| next.key.follows(&self.key))
    }
}
