//! The keys beside `traceEvents`, kept from reading until the output's end.

use std::collections::BTreeSet;
use std::io::{self, Seek, Write};

use anyhow::{Context, Result};
use ringtrace_writer::Buffer;
use tempfile::SpooledTempFile;

use super::respell;
use crate::read::{AnchorKey, Event, Member, Visitor};
use crate::spool::temp_file_failure;

/// Keys as strict JSON, each after a comma. Of two with one name, the first stays.
pub struct Members {
    spool: SpooledTempFile,
    text: Buffer,
    /// The key being read, held back until its value starts, since the file may be cut before that.
    pending: Option<String>,
    /// The bracket that ends the value being read.
    close: Option<u8>,
    skipping: bool,
    has_items: bool,
    pub kept: BTreeSet<String>,
    pub repeated: BTreeSet<String>,
    pub anchor: AnchorKey,
}

impl Default for Members {
    fn default() -> Self {
        Self {
            spool: SpooledTempFile::new(1 << 20),
            text: Buffer::default(),
            pending: None,
            close: None,
            skipping: false,
            has_items: false,
            kept: BTreeSet::new(),
            repeated: BTreeSet::new(),
            anchor: AnchorKey::default(),
        }
    }
}

impl Members {
    pub fn add(&mut self, member: Member<'_>) -> Result<()> {
        self.anchor.take(member);
        match member {
            Member::Key(key, bracket) => {
                self.text.put(self.close.take().as_slice());
                let key = key.text().into_owned();
                (self.skipping, self.has_items) = (self.kept.contains(&key), false);
                if self.skipping {
                    self.repeated.insert(key);
                    return Ok(());
                }
                self.pending = Some(key);
                if let Some(open) = bracket {
                    self.write_key();
                    self.text.put(&[open]);
                    self.close = Some(if open == b'{' { b'}' } else { b']' });
                }
            }
            Member::Item(..) if self.skipping => {}
            Member::Item(key, value) => {
                self.write_key();
                if std::mem::replace(&mut self.has_items, true) {
                    self.text.put(b",");
                }
                if let Some(key) = key {
                    respell::value(&mut self.text, key);
                    self.text.put(b":");
                }
                respell::value(&mut self.text, value);
            }
        }
        if self.text.len() > 64 << 10 {
            self.spool
                .write_all(&self.text)
                .with_context(temp_file_failure)?;
            self.text.truncate(0);
        }
        Ok(())
    }

    fn write_key(&mut self) {
        if let Some(key) = self.pending.take() {
            self.text.put(b",");
            ringtrace_writer::json::spell::string(&mut self.text, &key);
            self.text.put(b":");
            self.kept.insert(key);
        }
    }

    /// A visitor that keeps the keys here, and hands the events to `each`.
    pub fn beside(&mut self, each: impl FnMut(&Event<'_>) -> Result<()>) -> impl Visitor {
        Beside(self, each)
    }

    pub(super) fn copy_to(mut self, out: &mut dyn Write) -> io::Result<()> {
        self.spool.rewind()?;
        io::copy(&mut self.spool, out)?;
        self.text.put(self.close.as_slice());
        out.write_all(&self.text)
    }
}

struct Beside<'a, F>(&'a mut Members, F);

impl<F: FnMut(&Event<'_>) -> Result<()>> Visitor for Beside<'_, F> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        self.1(event)
    }

    fn member(&mut self, member: Member<'_>) -> Result<()> {
        self.0.add(member)
    }
}
