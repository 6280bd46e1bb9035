//! One thread's packets, and the state that keeps them short.

use super::intern::{Defined, Table};
use super::packet::{self, Owner};
use super::schema::{PACKET, argument, clock, defaults, event, interned, packet as field};
use super::wire::{self, Piece, Window, number_tag};
use crate::{Arg, Buffer, Text, Value};

/// A sort of interned text. The value is its field in `InternedData`.
#[derive(Clone, Copy)]
#[repr(u32)]
#[allow(missing_docs)]
pub enum Sort {
    Category = interned::CATEGORIES,
    Name = interned::NAMES,
    Key = interned::KEYS,
}

impl Sort {
    /// From 0 to 2.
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
    /// The field of a packet that holds `id`.
    id_field: Piece,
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
    pub fn open(out: &mut Buffer, id: u32, owner: &Owner, anchor: Option<u64>) -> Self {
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
        packet::relate_clock(out, id, clock::FIRST_OWN, anchor);
        Self {
            id,
            id_field: Piece::long_number(field::SEQUENCE, id),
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
    pub fn stamp(&mut self, out: &mut Buffer, ts: u64, anchor: Option<u64>) -> (u64, Option<u64>) {
        if ts >= self.latest {
            return (ts - std::mem::replace(&mut self.latest, ts), None);
        }
        let index = self.late.partition_point(|last| *last > ts);
        let id = clock::FIRST_OWN + 1 + index as u64;
        if index == self.late.len() {
            packet::relate_clock(out, self.id, id, anchor);
            if id == clock::ABSOLUTE {
                return (ts, Some(id));
            }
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

    /// The fields for a few integer arguments whose keys the sequence has, made in `window`.
    pub fn integers<'a>(
        &self,
        tables: &Tables,
        args: &[Arg],
        window: &'a mut Window,
    ) -> Option<&'a [u8]> {
        /// At 16 bytes each, these leave the packet's length in one byte.
        const MOST: usize = 5;
        let mut at = 0;
        for arg in Some(args).filter(|args| args.len() <= MOST)? {
            let Value::Int(value) = arg.value else {
                return None;
            };
            let key = Piece::number(argument::KEY_ID, self.known(tables, Sort::Key, arg.key)?);
            let tag = Piece::byte(number_tag(argument::INTEGER) as u8);
            let start = at;
            at = Piece::message(event::ARGUMENT, 0)
                .and(key)
                .and(tag)
                .write(window, at);
            at = wire::varint_at(window, at, value.cast_unsigned());
            window[usize::from(start) + 1] = at - start - 2;
        }
        Some(&window[..at.into()])
    }

    /// The fast way to write a span, with the fields that [`Sequence::integers`] made of its arguments.
    /// Returns false, having changed nothing, if
    /// it needs a name or a clock that the sequence does not have yet.
    #[inline(always)]
    pub fn plain_span(
        &mut self,
        out: &mut Buffer,
        tables: &Tables,
        [name, cat]: [&'static str; 2],
        args: &[u8],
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
        let (step, clock) = if ts >= self.latest {
            (ts - self.latest, Piece::default())
        } else {
            let Some(index) = self.late.iter().position(|last| *last <= ts) else {
                return false;
            };
            let clock = Piece::number(field::CLOCK, clock::FIRST_OWN as u16 + 1 + index as u16);
            (ts - std::mem::replace(&mut self.late[index], ts), clock)
        };
        let end_step = end - std::mem::replace(&mut self.latest, end).max(ts);
        let mut begin = Piece::number(event::TYPE, event::BEGIN as u16)
            .and(Piece::number(event::NAME_ID, name));
        if cat != 0 {
            begin = begin.and(Piece::number(event::CATEGORY_ID, cat));
        }
        let window = out.spare();
        let at = self.packet(window, 0, step, clock, (begin, args));
        let end = Piece::number(event::TYPE, event::END as u16);
        let at = self.packet(window, at, end_step, Piece::default(), (end, &[]));
        out.advance(at.into());
        true
    }

    /// Writes a short event's packet at `start`, and returns where it ends.
    #[inline(always)]
    fn packet(
        &self,
        window: &mut Window,
        start: u8,
        step: u64,
        clock: Piece,
        (event, more): (Piece, &[u8]),
    ) -> u8 {
        let tag = Piece::byte(number_tag(field::TIMESTAMP) as u8);
        let mut at = Piece::message(PACKET, 0).and(tag).write(window, start);
        at = match u16::try_from(step) {
            Ok(step @ ..Piece::SHORT) => Piece::varint(step).and(clock).write(window, at),
            _ => {
                let at = wire::varint_at(window, at, step);
                clock.write(window, at)
            }
        };
        at = self.id_field.write(window, at);
        at = Piece::message(field::EVENT, event.len + more.len() as u8).write(window, at);
        at = event.write(window, at);
        window[usize::from(at)..][..more.len()].copy_from_slice(more);
        at += more.len() as u8;
        window[usize::from(start) + 1] = at - start - 2;
        at
    }
}
