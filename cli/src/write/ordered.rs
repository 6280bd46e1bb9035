//! Puts events in the order that the protobuf format needs.
//!
//! There a span is a begin and an end, and an end closes whatever began last. Where times tie, as
//! they do in traces with whole microseconds, only the order of the packets says what holds what.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};

use anyhow::{Context, Result};
use ringtrace_writer::pftrace::{Encoder, Portion};
use ringtrace_writer::{Buffer, Object};

use super::respell;
use crate::read::Event;
use crate::spans::{Spans, Step, temp_file_failure};

/// Events that wait in a temporary file, as lines of JSON: unlike a packed `Object`, that keeps
/// every number's digits. An event's position is its offset there.
pub struct Ordered {
    lines: BufWriter<File>,
    line: Buffer,
    length: u64,
    spans: Spans,
    encoder: Encoder,
}

impl Ordered {
    pub fn new(out: &mut Buffer) -> Result<Self> {
        let lines = BufWriter::new(tempfile::tempfile().with_context(temp_file_failure)?);
        let mut encoder = Encoder::new(0);
        encoder.start(out);
        Ok(Self {
            lines,
            line: Buffer::default(),
            length: 0,
            spans: Spans::default(),
            encoder,
        })
    }

    /// Takes an event. One without a time goes to `out` at once.
    pub fn push(&mut self, out: &mut Buffer, event: &Event<'_>) -> Result<()> {
        let Some((ts, _)) = event.extent() else {
            self.encoder.raw(out, &event.to_object(), Portion::Whole);
            return Ok(());
        };
        if !self.spans.add(event, self.length)? {
            self.spans.add_point(event, ts, self.length)?;
        }
        self.line.truncate(0);
        respell::event(&mut self.line, event);
        self.line.put(b"\n");
        self.length += self.line.len() as u64;
        self.lines
            .write_all(&self.line)
            .with_context(temp_file_failure)
    }

    /// Encodes the events that wait, and calls `write_if_full` after each.
    pub fn finish(
        mut self,
        out: &mut Buffer,
        mut write_if_full: impl FnMut(&mut Buffer) -> Result<()>,
    ) -> Result<()> {
        let file = self.lines.into_inner().map_err(io::Error::from);
        let mut file = BufReader::with_capacity(2048, file.with_context(temp_file_failure)?);
        let (mut at, mut line) = (self.length, Vec::new());
        let mut load = |position: u64| -> io::Result<Object> {
            // Most steps are short, and a relative seek keeps the buffer.
            file.seek_relative(position.wrapping_sub(at).cast_signed())?;
            line.clear();
            at = position + file.read_until(b'\n', &mut line)? as u64;
            Ok(Event::parse(&line)
                .ok_or(io::ErrorKind::InvalidData)?
                .to_object())
        };
        // The `X` events that have begun, kept for their ends.
        let mut open = Vec::new();
        self.spans.walk(|step, _| {
            let (event, portion) = match step {
                Step::Enter(span) if span.is_complete_event() => (load(span.first), Portion::Begin),
                Step::Leave(span, _) if span.is_complete_event() => {
                    (Ok(open.pop().expect("it was entered")), Portion::End)
                }
                Step::Enter(span) | Step::Point(span, _) => (load(span.first), Portion::Whole),
                Step::Leave(span, _) => match span.closing() {
                    Some(position) => (load(position), Portion::Whole),
                    None => return Ok(()),
                },
                Step::Rejected(position) => (load(position), Portion::Hidden),
            };
            let event = event.with_context(temp_file_failure)?;
            self.encoder.raw(out, &event, portion);
            if portion == Portion::Begin {
                open.push(event);
            }
            write_if_full(out)
        })?;
        Ok(())
    }
}
