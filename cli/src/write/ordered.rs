//! Puts events in the order that the protobuf format needs.
//!
//! There a span is a begin and an end, and an end closes whatever began last. Where times tie, as
//! they do in traces with whole microseconds, only the order of the packets says what holds what.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, SeekFrom, Write};

use anyhow::{Context, Result};
use ringtrace_writer::Buffer;
use ringtrace_writer::pftrace::{Encoder, Portion};

use crate::read::Event;
use crate::spans::{Spans, Step, scratch_failure};

/// Events that wait in a temporary file, one a line. An event's place is its offset there.
pub struct Ordered {
    lines: BufWriter<File>,
    length: u64,
    spans: Spans,
    encoder: Encoder,
}

impl Ordered {
    pub fn new(out: &mut Buffer) -> Result<Self> {
        let lines = BufWriter::new(tempfile::tempfile().with_context(scratch_failure)?);
        let mut encoder = Encoder::new(0);
        encoder.start(out);
        Ok(Self {
            lines,
            length: 0,
            spans: Spans::default(),
            encoder,
        })
    }

    /// Takes an event and its strict text. One with no place in time goes to `out` at once.
    pub fn push(&mut self, out: &mut Buffer, event: &Event<'_>, line: &[u8]) -> Result<()> {
        let Some((ts, _)) = event.extent() else {
            encode(&mut self.encoder, out, line, Portion::Whole);
            return Ok(());
        };
        if !self.spans.add(event, self.length)? {
            self.spans.add_point(event, ts, self.length)?;
        }
        self.length += line.len() as u64 + 1;
        let written = self
            .lines
            .write_all(line)
            .and_then(|()| self.lines.write_all(b"\n"));
        written.with_context(scratch_failure)
    }

    /// Encodes the events that wait, and calls `spill` after each.
    pub fn finish(
        self,
        out: &mut Buffer,
        mut spill: impl FnMut(&mut Buffer) -> Result<()>,
    ) -> Result<()> {
        let Self {
            lines,
            length,
            spans,
            mut encoder,
        } = self;
        let file = lines
            .into_inner()
            .map_err(io::Error::from)
            .with_context(scratch_failure)?;
        let mut lines = Lines {
            file: BufReader::with_capacity(2048, file),
            at: length,
        };
        let mut line = Vec::new();
        spans.walk(|step, _| {
            let (place, part) = match step {
                Step::Enter(span) if span.is_one_event() => (span.first, Portion::Begin),
                Step::Leave(span, _) if span.is_one_event() => (span.first, Portion::End),
                Step::Enter(span) | Step::Point(span, _) => (span.first, Portion::Whole),
                Step::Leave(span, _) => match span.closing() {
                    Some(place) => (place, Portion::Whole),
                    None => return Ok(()),
                },
                Step::Misfit(place) => (place, Portion::Hidden),
            };
            lines.read(place, &mut line).with_context(scratch_failure)?;
            encode(&mut encoder, out, &line, part);
            spill(out)
        })?;
        Ok(())
    }
}

fn encode(encoder: &mut Encoder, out: &mut Buffer, line: &[u8], portion: Portion) {
    if let Some(event) = Event::parse(line) {
        encoder.raw(out, &super::typed::event(&event), portion);
    }
}

struct Lines {
    file: BufReader<File>,
    at: u64,
}

impl Lines {
    fn read(&mut self, place: u64, line: &mut Vec<u8>) -> io::Result<()> {
        // Most steps are short, and a relative seek keeps the buffer.
        match place.checked_signed_diff(self.at) {
            Some(distance) => self.file.seek_relative(distance)?,
            None => _ = self.file.seek(SeekFrom::Start(place))?,
        }
        line.clear();
        self.at = place + self.file.read_until(b'\n', line)? as u64;
        Ok(())
    }
}
