//! Reads a ringtrace stream's events as they come, from a socket's bytes or from its file.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use ringtrace_writer::Format;

use super::live::{StableReader, is_being_written};
use super::{segment, segments_after};
use crate::{Phase, TraceEvent, json, pftrace};

/// How much of a file is read at once, unless its trailer is longer.
const CHUNK_BYTES: u64 = 4 << 20;

/// Shows `visit` the events of JSON that has one on each line, with whether each is in the trailer. Returns
/// how many bytes are done with: neither the trailer nor a cut event is.
pub fn json_lines(bytes: &[u8], visit: &mut impl FnMut(&TraceEvent<'_>, bool)) -> usize {
    let (mut done, mut at, mut undecided) = (0, 0, Vec::new());
    for line in bytes.split_inclusive(|byte| *byte == b'\n') {
        at += line.len();
        let Some(event) = json::read::parse(line.trim_ascii_start()) else {
            continue;
        };
        // These may be in the trailer, unless an event that cannot be comes after them.
        if matches!(
            event.phase,
            Phase::Begin | Phase::AsyncBegin | Phase::Metadata
        ) {
            undecided.push(event);
            continue;
        }
        undecided.drain(..).for_each(|event| visit(&event, false));
        visit(&event, false);
        // What follows the last event is written anew each time.
        done = at - line.iter().rev().take_while(|byte| **byte != b'}').count();
    }
    undecided.iter().for_each(|event| visit(event, true));
    done
}

/// A file that a stream is writing, and then the segments after it.
pub struct Follower {
    path: PathBuf,
    file: File,
    /// Where the events that have not been shown begin.
    position: u64,
    protobuf: Option<pftrace::OwnReader>,
}

impl Follower {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self {
            file: File::open(path).with_context(|| format!("cannot open {}", path.display()))?,
            protobuf: (Format::of(path) == Format::Pftrace).then(pftrace::OwnReader::new),
            path: path.to_owned(),
            position: 0,
        })
    }

    pub fn is_live(&self) -> bool {
        is_being_written(&self.file, &self.path).unwrap_or(false)
    }

    /// Shows some new events as [`json_lines`] does. Returns true if it reached the end of the file, and so
    /// its trailer.
    pub fn read(&mut self, visit: &mut impl FnMut(&TraceEvent<'_>, bool)) -> Result<bool> {
        let size = self.file.metadata()?.len();
        let Some(left) = size.checked_sub(self.position) else {
            // It was truncated, and the stream starts a new trace in it.
            *self = Self::open(&self.path)?;
            return Ok(false);
        };
        for length in [left.min(CHUNK_BYTES), left] {
            let mut bytes = Vec::new();
            self.file.seek(SeekFrom::Start(self.position))?;
            StableReader::at(&self.file, self.position)
                .take(length)
                .read_to_end(&mut bytes)?;
            let mut visit = |event: &TraceEvent<'_>, in_trailer: bool| {
                if !in_trailer || length == left {
                    visit(event, in_trailer);
                }
            };
            let done = match &mut self.protobuf {
                Some(protobuf) => protobuf.follow(&bytes, &mut visit),
                None => json_lines(&bytes, &mut visit),
            };
            self.position += done as u64;
            if done > 0 || length == left {
                // A write that is under way has taken the trailer away.
                let is_closed = self.protobuf.is_some() || bytes.trim_ascii_end().ends_with(b"]");
                let is_whole = is_closed && self.file.metadata()?.len() == size;
                return Ok(length == left && (is_whole || !self.is_live()));
            }
        }
        Ok(true)
    }

    /// How long ago it was last written, if it is a segment.
    pub fn age_of_segment(&self) -> Option<Duration> {
        segment(&self.path)?;
        let modified = self.file.metadata().ok()?.modified().ok()?;
        Some(modified.elapsed().unwrap_or_default())
    }

    /// The next segment that is there and not compressed yet.
    pub fn next_segment(&self) -> Option<Self> {
        let mut later = segments_after(&self.path);
        later.retain(|path| path.extension() != Some("gz".as_ref()));
        later.iter().find_map(|path| Self::open(path).ok())
    }
}
