//! An event as bytes, which only this process reads back. Every event of a conversion passes through here.
//!
//! A field is a byte with its kind and the length of a number; that number; and, for a text, that many bytes.

use crate::{Field, Phase, TraceEvent};

#[inline(always)]
fn put(out: &mut Vec<u8>, field: Field<'_>) {
    let (kind, number, bytes) = match field {
        Field::Absent => return out.push(0),
        Field::Int(number) => (1, number.cast_unsigned(), &[][..]),
        Field::Time(nanos) => (2, nanos.cast_unsigned(), &[][..]),
        Field::Str(text) => (3, text.len() as u64, text.as_bytes()),
        Field::Json(bytes) => (4, bytes.len() as u64, bytes),
        Field::Packed(bytes) => (5, bytes.len() as u64, bytes),
    };
    let length = 8 - number.leading_zeros() as usize / 8;
    let end = out.len() + 1 + length;
    out.extend_from_slice(&(u128::from(number) << 8 | kind << 4 | length as u128).to_le_bytes());
    out.truncate(end);
    if !bytes.is_empty() {
        out.extend_from_slice(bytes);
    }
}

#[inline(always)]
fn take<'a>(bytes: &mut &'a [u8]) -> Field<'a> {
    let mut next = |count: usize| bytes.split_off(..count).unwrap_or_default();
    let &[head @ 1..=u8::MAX] = next(1) else {
        return Field::Absent;
    };
    let number =
        (next(usize::from(head & 15)).iter()).rfold(0, |sum, byte| sum << 8 | i64::from(*byte));
    match head >> 4 {
        1 => Field::Int(number),
        2 => Field::Time(number),
        3 => Field::Str(str::from_utf8(next(number as usize)).unwrap_or_default()),
        4 => Field::Json(next(number as usize)),
        _ => Field::Packed(next(number as usize)),
    }
}

impl<'a> TraceEvent<'a> {
    /// Adds it to `out`.
    pub(crate) fn pack(&self, out: &mut Vec<u8>) {
        let phase = self
            .phase
            .letter()
            .map_or(256 + i64::from(self.phase == Phase::Invalid), i64::from);
        for number in [
            Some(phase),
            Some(self.offset.cast_signed()),
            self.ts,
            self.dur,
        ] {
            put(out, number.map_or(Field::Absent, Field::Int));
        }
        let Self {
            pid,
            tid,
            name,
            cat,
            args,
            id,
            id2,
            bind_id,
            rest,
            ..
        } = self;
        for field in [pid, tid, name, cat, args, id, id2, bind_id, rest] {
            put(out, *field);
        }
    }

    /// Takes one from the front of `bytes`.
    #[inline(always)]
    pub(crate) fn unpack(bytes: &mut &'a [u8]) -> Self {
        #[inline(always)]
        fn number(bytes: &mut &[u8]) -> Option<i64> {
            if let Field::Int(number) = take(bytes) {
                Some(number)
            } else {
                None
            }
        }
        Self {
            phase: match number(bytes) {
                Some(letter @ ..256) => Phase::of_letter(letter as u8),
                Some(256) => Phase::Missing,
                _ => Phase::Invalid,
            },
            offset: number(bytes).unwrap_or(0).cast_unsigned(),
            ts: number(bytes),
            dur: number(bytes),
            pid: take(bytes),
            tid: take(bytes),
            name: take(bytes),
            cat: take(bytes),
            args: take(bytes),
            id: take(bytes),
            id2: take(bytes),
            bind_id: take(bytes),
            rest: take(bytes),
        }
    }
}
