//! What follows when a scan stops early: more text, a cut, damage to skip, or a refusal.

use crate::read::json::{Event, MAX_NESTING, Scanner, Stop};

use super::{Flaw, Halt, MAX_EVENT_BYTES, Reader, Visitor, not_a_trace};

/// A list of events that shows none in this many bytes is something else.
const PATIENCE: u64 = 1 << 20;

impl<V: Visitor> Reader<'_, V> {
    /// Reads on after a scan that stopped `at` for want of text, or refuses one past a limit.
    pub(super) fn extend(&mut self, stop: Stop, at: usize) -> Result<(), Halt> {
        if stop == Stop::TooDeep {
            let offset = self.offset() + at as u64;
            return Err(Halt::Refused(format!(
                "the nesting at byte {offset} is deeper than the limit of {MAX_NESTING} levels"
            )));
        }
        if self.window.rest().len() > MAX_EVENT_BYTES {
            return Err(self.too_long());
        }
        if self.window.extend()? {
            Ok(())
        } else {
            Err(self.cut())
        }
    }

    /// Skips from the text here, which goes wrong `at` bytes on, to the next whole event.
    #[cold]
    pub(super) fn resume(&mut self, at: usize, expected: &str) -> Result<(), Halt> {
        if self.live {
            return Err(self.cut());
        }
        let (start, cause) = (self.offset(), self.cause(at, expected));
        let mut skip = 1;
        let found = loop {
            if !self.has_events {
                self.add_doubt(cause.clone())?;
            }
            self.window.take(skip);
            let rest = self.window.rest();
            skip = rest
                .iter()
                .position(|&byte| byte == b'{')
                .unwrap_or(rest.len());
            if skip > 0 {
                continue;
            }
            let mut scanner = Scanner::new(rest);
            let scanned = if rest.is_empty() {
                Err(Stop::More)
            } else {
                Event::take(&mut scanner)
            };
            match scanned {
                Ok(event) if event.phase == b'M' || event.extent().is_some() => break true,
                Err(Stop::More) if rest.len() <= MAX_EVENT_BYTES => {
                    if !self.window.extend()? {
                        break false;
                    }
                }
                _ => skip = scanner.at.max(1),
            }
        };
        if !found {
            self.window.take(self.window.rest().len());
        }
        let flaw = if found { Flaw::Damage } else { Flaw::Cut };
        let skipped = self.offset() - start;
        self.flaws
            .add(flaw, || format!("{skipped} bytes skipped; {cause}"));
        if found { Ok(()) } else { Err(Halt::End) }
    }

    pub(super) fn add_doubt(&mut self, cause: String) -> Result<(), Halt> {
        let offset = self.offset();
        let (since, cause) = self.doubt.get_or_insert((offset, cause));
        if offset - *since > PATIENCE {
            Err(Halt::Refused(not_a_trace(cause)))
        } else {
            Ok(())
        }
    }

    pub(super) fn cut(&mut self) -> Halt {
        self.flaws.at(Flaw::Cut, self.offset());
        Halt::End
    }

    pub(super) fn too_long(&self) -> Halt {
        Halt::Refused(format!(
            "the value at byte {} is longer than the limit of {} MiB",
            self.offset(),
            MAX_EVENT_BYTES >> 20
        ))
    }

    pub(super) fn cause(&self, at: usize, expected: &str) -> String {
        let offset = self.offset() + at as u64;
        let found = self.window.rest()[at..]
            .escape_ascii()
            .take(16)
            .map(char::from);
        format!(
            "expected {expected} at byte {offset}, found `{}`",
            found.collect::<String>()
        )
    }
}
