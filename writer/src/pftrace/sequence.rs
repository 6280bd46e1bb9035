//! One thread's packets, and the state that keeps them short.

use super::intern::{Defined, Table};
use super::packet::{self, Owner};
use super::schema::{PACKET, clock, defaults, event, interned, packet as field};
use super::wire::{self, Window, byte_at, message_tag, number_at};
use crate::{Buffer, Text};

/// A sort of interned text. The value is its field in `InternedData`.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Sort {
    Category = interned::CATEGORIES,
    Name = interned::NAMES,
    Key = interned::KEYS,
}

impl Sort {
    #[inline(always)]
    pub fn index(self) -> usize {
        self as usize - 1
    }
}

/// A table for each [`Sort`].
pub type Tables = [Table; 3];

#[derive(Debug)]
pub struct Sequence {
    pub id: u32,
    pub pid: u32,
    pub tid: u32,
    /// The last time on the default clock, which is the latest of all.
    pub latest: u64,
    /// The last time on each further clock, in falling order.
    late: Vec<u64>,
    defined: [Defined; 3],
}

impl Sequence {
    /// Describes the thread, and starts a sequence that has it as its default track.
    pub fn open(out: &mut Buffer, id: u32, owner: &Owner) -> Self {
        let (pid, tid) = (owner.pid, owner.tid);
        packet::describe_thread(out, owner, None);
        wire::message(out, PACKET, |out| {
            wire::number(out, field::SEQUENCE, id.into());
            wire::number(out, field::FLAGS, field::STATE_CLEARED);
            wire::message(out, field::DEFAULTS, |out| {
                wire::number(out, field::CLOCK, clock::FIRST_OWN);
                wire::message(out, defaults::EVENT, |out| {
                    wire::number(out, defaults::TRACK, owner.thread_track());
                });
            });
        });
        packet::relate_clock(out, id, clock::FIRST_OWN, 0);
        Self {
            id,
            pid,
            tid,
            latest: 0,
            late: Vec::new(),
            defined: Default::default(),
        }
    }

    /// The timestamp that says `ts`, and its clock unless that is the default one. It may write a
    /// packet that starts a clock.
    #[inline]
    pub fn stamp(&mut self, out: &mut Buffer, ts: u64) -> (u64, Option<u64>) {
        if ts >= self.latest {
            return (ts - std::mem::replace(&mut self.latest, ts), None);
        }
        let index = self.late.partition_point(|last| *last > ts);
        let id = clock::FIRST_OWN + 1 + index as u64;
        if index == self.late.len() {
            if index + 1 == clock::OWN {
                return (ts, Some(clock::BOOTTIME));
            }
            packet::relate_clock(out, self.id, id, 0);
            self.late.push(0);
        }
        (ts - std::mem::replace(&mut self.late[index], ts), Some(id))
    }

    /// The number of `text`, if it has one. It may write a packet that defines it.
    #[inline]
    pub fn intern(
        &mut self,
        out: &mut Buffer,
        tables: &mut Tables,
        sort: Sort,
        text: Text<'_>,
    ) -> Option<u16> {
        let number = tables[sort.index()].number(text)?;
        if !self.defined[sort.index()].has(number) {
            self.define(out, sort, number, &text);
        }
        Some(number)
    }

    #[cold]
    fn define(&mut self, out: &mut Buffer, sort: Sort, number: u16, text: &str) {
        self.defined[sort.index()].add(number);
        wire::message(out, PACKET, |out| {
            wire::number(out, field::SEQUENCE, self.id.into());
            wire::message(out, field::INTERNED, |out| {
                wire::message(out, sort as u32, |out| {
                    wire::number(out, interned::ID, number.into());
                    wire::bytes(out, interned::TEXT, text);
                });
            });
        });
    }

    /// The number of a text that was used lately and that this sequence has defined.
    #[inline(always)]
    fn known(&self, tables: &Tables, sort: Sort, text: &'static str) -> Option<u16> {
        let number = tables[sort.index()].recent(text)?;
        self.defined[sort.index()].has(number).then_some(number)
    }

    /// The fast way to write a span without arguments. Returns false, having changed nothing, if
    /// it needs a name or a clock that the sequence does not have yet.
    #[inline(always)]
    pub fn plain_span(
        &mut self,
        out: &mut Buffer,
        tables: &Tables,
        [name, cat]: [&'static str; 2],
        ts: u64,
        end: u64,
    ) -> bool {
        let cat = if cat.is_empty() {
            Some(0)
        } else {
            self.known(tables, Sort::Category, cat)
        };
        let (Some(name), Some(cat), true) = (
            self.known(tables, Sort::Name, name),
            cat,
            end >= self.latest,
        ) else {
            return false;
        };
        let window: &mut Window = out.spare();
        let mut at = 2;
        if ts >= self.latest {
            at = number_at(window, at, field::TIMESTAMP, ts - self.latest);
            self.latest = ts;
        } else {
            let Some(index) = self.late.iter().position(|last| *last <= ts) else {
                return false;
            };
            let last = std::mem::replace(&mut self.late[index], ts);
            at = number_at(window, at, field::TIMESTAMP, ts - last);
            at = number_at(
                window,
                at,
                field::CLOCK,
                clock::FIRST_OWN + 1 + index as u64,
            );
        }
        let event = number_at(window, at, field::SEQUENCE, self.id.into());
        at = number_at(window, event.wrapping_add(2), event::TYPE, event::BEGIN);
        at = number_at(window, at, event::NAME_ID, name.into());
        if cat != 0 {
            at = number_at(window, at, event::CATEGORY_ID, cat.into());
        }
        frame(window, field::EVENT, event, at);
        frame(window, PACKET, 0, at);

        let second = at;
        at = number_at(
            window,
            second.wrapping_add(2),
            field::TIMESTAMP,
            end - self.latest,
        );
        let event = number_at(window, at, field::SEQUENCE, self.id.into());
        at = number_at(window, event.wrapping_add(2), event::TYPE, event::END);
        frame(window, field::EVENT, event, at);
        frame(window, PACKET, second, at);
        self.latest = end;
        out.advance(at.into());
        true
    }
}

/// Fills in the two bytes at `start`, before a short message that stops at `end`.
#[inline(always)]
fn frame(window: &mut Window, field: u32, start: u8, end: u8) {
    let at = byte_at(window, start, message_tag(field) as u8);
    byte_at(window, at, end.wrapping_sub(start).wrapping_sub(2));
}
