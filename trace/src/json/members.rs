//! The keys beside `traceEvents`, kept from reading until the output's end.

use std::io::{self, Seek, Write};

use anyhow::{Context, Result};
use ringtrace_writer::Buffer;
use tempfile::SpooledTempFile;

use super::write;
use crate::console::say;
use crate::event::{Member, TraceEvent, Visitor};
use crate::spool::temp_file_failure;

/// The wall-clock anchor that other tools put in such a key.
#[derive(Default)]
pub struct AnchorKey {
    /// The Unix time of `ts` 0.
    pub unix_nanos: Option<i64>,
    /// The nanoseconds in the present key's unit.
    unit: Option<i64>,
}

/// The first is clang's; the second is viztracer's and PyTorch's.
fn anchor_unit(key: &[u8]) -> Option<i64> {
    match key {
        b"beginningOfTime" => Some(1000),
        b"baseTimeNanoseconds" => Some(1),
        _ => None,
    }
}

impl AnchorKey {
    pub fn take(&mut self, member: Member<'_>) {
        match member {
            Member::Key(key, _) => self.unit = anchor_unit(key.unquoted()),
            Member::Item(key, value) => {
                if let Some(unit) = anchor_unit(key.unquoted()).or(self.unit) {
                    self.unix_nanos = value.scaled(0).and_then(|time| time.checked_mul(unit));
                }
            }
        }
    }
}

/// A key, with its value's brackets and what is between them.
struct Entry(String, &'static str, SpooledTempFile);

#[derive(Default)]
pub struct Members {
    entries: Vec<Entry>,
    pub anchor: AnchorKey,
}

impl Visitor for Members {
    fn event(&mut self, _: &TraceEvent<'_>) -> Result<()> {
        Ok(())
    }

    fn member(&mut self, member: Member<'_>) -> Result<()> {
        self.anchor.take(member);
        match (member, self.entries.last_mut()) {
            (Member::Key(key, brackets), _) => {
                let items = SpooledTempFile::new(1 << 20);
                self.entries.push(Entry(key.text().into(), brackets, items));
            }
            (Member::Item(key, value), Some(Entry(.., items))) => {
                let mut text = Buffer::default();
                text.put(b",");
                if key.is_present() {
                    write::field(&mut text, key);
                    text.put(b":");
                }
                write::field(&mut text, value);
                items.write_all(&text).with_context(temp_file_failure)?;
            }
            (Member::Item(..), None) => {}
        }
        Ok(())
    }
}

impl Members {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Takes over the keys of another file, without its anchor.
    pub(crate) fn append(&mut self, other: Self) {
        let is_no_anchor = |entry: &Entry| anchor_unit(entry.0.as_bytes()).is_none();
        (self.entries).extend(other.entries.into_iter().filter(is_no_anchor));
    }

    /// For protobuf: says which keys are left out.
    pub(crate) fn discard(self) {
        let mut others = Self::default();
        others.append(self);
        let keys = Vec::from_iter(others.entries.into_iter().map(|entry| entry.0));
        if !keys.is_empty() {
            say(&format!(
                "the protobuf format has no place for {}",
                keys.join(", ")
            ));
        }
    }

    /// Writes each key after a comma. Of two with one name, the first stays.
    pub(crate) fn write(self, out: &mut impl Write) -> io::Result<()> {
        let mut counts = std::collections::BTreeMap::new();
        for Entry(key, brackets, mut items) in self.entries {
            // A file may be cut between a key and its value.
            let is_cut = brackets.is_empty() && items.stream_position()? == 0;
            let count = counts.entry(key.clone()).or_insert(0);
            *count += u32::from(!is_cut);
            if *count == 1 && !is_cut {
                let (open, close) = brackets.split_at(brackets.len() / 2);
                write!(out, ",{}:{open}", serde_json::Value::from(key))?;
                items.seek(io::SeekFrom::Start(1))?;
                io::copy(&mut items, out).and_then(|_| out.write_all(close.as_bytes()))?;
            }
        }
        counts.retain(|_, count| *count > 1);
        if !counts.is_empty() {
            let keys = Vec::from_iter(counts.into_keys()).join(", ");
            say(&format!(
                "only the first of each of these keys is kept: {keys}"
            ));
        }
        Ok(())
    }
}
