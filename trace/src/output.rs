//! Writes events that were read to a new trace.

use std::io::Write;

use anyhow::Result;
use ringtrace_writer::json::{FOOTER, SEPARATOR};
use ringtrace_writer::{Buffer, Format};

use crate::pftrace::Ordered;
use crate::{Members, TraceEvent, json};

/// How many bytes are gathered before a write.
const WRITE_BYTES: usize = 256 << 10;

pub struct TraceWriter<W> {
    target: W,
    bytes: Buffer,
    members: Members,
    /// For the protobuf format: the events so far, which are sorted at the end.
    protobuf: Option<Ordered>,
    pub events: u64,
}

impl<W: Write> TraceWriter<W> {
    /// With any `members`, JSON takes the object form.
    pub fn new(target: W, format: Format, members: Members) -> Self {
        let mut bytes = Buffer::default();
        let protobuf = (format == Format::Pftrace).then(|| Ordered::new(&mut bytes));
        match format {
            Format::Json if members.is_empty() => bytes.put(b"["),
            Format::Json => bytes.put(br#"{"traceEvents":["#),
            Format::Pftrace => {}
        }
        Self {
            target,
            bytes,
            members,
            protobuf,
            events: 0,
        }
    }

    pub fn push(&mut self, event: &TraceEvent<'_>) -> Result<()> {
        if let Some(ordered) = &mut self.protobuf {
            ordered.push(&mut self.bytes, event)?;
        } else {
            (self.bytes).put(if self.events == 0 { b"\n" } else { SEPARATOR });
            json::write::event(&mut self.bytes, event);
        }
        self.events += 1;
        write_if_full(&mut self.bytes, &mut self.target)
    }

    pub fn finish(self) -> Result<W> {
        let (mut target, mut bytes, members) = (self.target, self.bytes, self.members);
        if let Some(ordered) = self.protobuf {
            let anchor = members.anchor.unix_nanos;
            members.discard();
            ordered.finish(&mut bytes, anchor, |it| write_if_full(it, &mut target))?;
            target.write_all(&bytes)?;
        } else {
            bytes.put(FOOTER);
            target.write_all(&bytes)?;
            if !members.is_empty() {
                members.write(&mut target)?;
                target.write_all(b"}\n")?;
            }
        }
        Ok(target)
    }
}

fn write_if_full(bytes: &mut Buffer, target: &mut impl Write) -> Result<()> {
    if bytes.len() >= WRITE_BYTES {
        target.write_all(bytes)?;
        bytes.truncate(0);
    }
    Ok(())
}
