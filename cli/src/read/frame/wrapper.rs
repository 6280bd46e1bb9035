//! The object form of a trace: `traceEvents` and the keys beside it.

use crate::read::json::{Scanner, Stop, Value};

use super::{Halt, Member, Reader, Visitor, not_a_trace};

impl<V: Visitor> Reader<'_, V> {
    /// Reads the object around `traceEvents`, after its opening brace.
    pub(super) fn object(&mut self) -> Result<(), Halt> {
        let (start, mut first, mut found) = (self.offset() - 1, true, false);
        while self.next_item(b'}', std::mem::take(&mut first), true)? {
            let key = self.scan(|scanner, _| Ok(scanner.key()?.0.to_vec()))?;
            let key = Value(&key);
            let bracket = self.peek()?.filter(|byte| matches!(byte, b'[' | b'{'));
            if key.unquoted() != b"traceEvents" {
                self.member(key, bracket)?;
            } else if bracket == Some(b'[') {
                found = true;
                self.window.take(1);
                self.events(true)?;
            } else if self.window.rest().is_empty() {
                return Err(self.cut());
            } else {
                return Err(Halt::Refused(not_a_trace(
                    &self.cause(0, "an array of events"),
                )));
            }
        }
        if !found && !self.has_events {
            let cause = format!("the object at byte {start} has no `traceEvents`");
            return Err(Halt::Refused(not_a_trace(&cause)));
        }
        Ok(())
    }

    fn member(&mut self, key: Value<'_>, bracket: Option<u8>) -> Result<(), Halt> {
        self.visitor
            .member(Member::Key(key, bracket))
            .map_err(Halt::Visitor)?;
        let item = |reader: &mut Self| {
            let handed = reader.scan(|scanner, visitor| {
                let key = if bracket == Some(b'{') {
                    Some(scanner.key()?)
                } else {
                    None
                };
                Ok(visitor.member(Member::Item(key, scanner.value(1)?)))
            });
            handed?.map_err(Halt::Visitor)
        };
        let Some(open) = bracket else {
            return item(self);
        };
        self.window.take(1);
        let (close, mut first) = (if open == b'{' { b'}' } else { b']' }, true);
        while self.next_item(close, std::mem::take(&mut first), true)? {
            item(self)?;
        }
        Ok(())
    }

    /// Runs `take` on the text from here, with more of it until that is enough.
    fn scan<T>(
        &mut self,
        mut take: impl FnMut(&mut Scanner<'_>, &mut V) -> Result<T, Stop>,
    ) -> Result<T, Halt> {
        loop {
            let mut scanner = Scanner::new(self.window.rest());
            let outcome = take(&mut scanner, self.visitor);
            let (at, quirks) = (scanner.at, scanner.quirks);
            match outcome {
                Ok(taken) => {
                    if quirks.any() {
                        self.flaws.add_quirks(quirks, self.offset());
                    }
                    self.window.take(at);
                    return Ok(taken);
                }
                Err(Stop::Expected(what)) => {
                    self.resume(at, what)?;
                    self.events(false)?;
                    return Err(Halt::End);
                }
                Err(stop) => self.extend(stop, at)?,
            }
        }
    }
}
