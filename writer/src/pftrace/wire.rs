//! Protobuf's wire format, as it is written.

use crate::Buffer;

const VARINT: u32 = 0;
const FIXED64: u32 = 1;
const LENGTH: u32 = 2;

/// Room for a few small fields, at any offset that fits a `u8`.
pub type Window = [u8; 264];

/// The tag of a number, and of a message.
pub const fn number_tag(field: u32) -> u32 {
    field << 3 | VARINT
}

pub const fn message_tag(field: u32) -> u32 {
    field << 3 | LENGTH
}

/// Writes one byte at `at`, and returns where it ends.
#[inline(always)]
fn byte_at(window: &mut Window, at: u8, byte: u8) -> u8 {
    window[usize::from(at)] = byte;
    at.wrapping_add(1)
}

/// Writes a varint at `at`, and returns where it ends.
#[inline(always)]
pub fn varint_at(window: &mut Window, mut at: u8, mut value: u64) -> u8 {
    while value >= 0x80 {
        at = byte_at(window, at, value as u8 | 0x80);
        value >>= 7;
    }
    byte_at(window, at, value as u8)
}

/// Writes a number field at `at`, and returns where it ends.
#[inline(always)]
fn number_at(window: &mut Window, at: u8, field: u32, value: u64) -> u8 {
    let at = varint_at(window, at, number_tag(field).into());
    varint_at(window, at, value)
}

/// Up to eight encoded bytes in a register. Putting a packet together from these takes a few
/// stores, and no branch on the length of a short number.
#[derive(Clone, Copy, Debug, Default)]
pub struct Piece {
    /// The first byte is the lowest.
    bytes: u64,
    pub len: u8,
}

impl Piece {
    /// Numbers below this take one or two bytes.
    pub const SHORT: u16 = 1 << 14;

    #[inline(always)]
    pub fn byte(byte: u8) -> Self {
        Self {
            bytes: byte.into(),
            len: 1,
        }
    }

    #[inline(always)]
    pub fn varint(value: u16) -> Self {
        debug_assert!(value < Self::SHORT);
        let (value, long) = (u64::from(value), u64::from(value >= 0x80));
        // Adding the high bits again moves them up by one, past the flag.
        Self {
            bytes: value + (value & !0x7f) + (long << 7),
            len: 1 + long as u8,
        }
    }

    /// A field with a short number.
    #[inline(always)]
    pub fn number(field: u32, value: u16) -> Self {
        Self::varint(number_tag(field) as u16).and(Self::varint(value))
    }

    /// A field with any 32-bit number.
    pub fn long_number(field: u32, value: u32) -> Self {
        let mut window = [0; 264];
        let len = number_at(&mut window, 0, field, value.into());
        Self {
            bytes: u64::from_le_bytes(std::array::from_fn(|at| window[at])),
            len,
        }
    }

    /// What precedes a message of under 128 bytes, in one of the first 15 fields.
    #[inline(always)]
    pub fn message(field: u32, len: u8) -> Self {
        Self::byte(message_tag(field) as u8).and(Self::byte(len))
    }

    /// This and then `next`. They must fit together.
    #[inline(always)]
    pub fn and(self, next: Self) -> Self {
        debug_assert!(self.len < 8 && self.len + next.len <= 8);
        Self {
            bytes: self.bytes | next.bytes << (8 * self.len),
            len: self.len + next.len,
        }
    }

    /// Writes it at `at`, and returns where it ends.
    #[inline(always)]
    pub fn write(self, window: &mut Window, at: u8) -> u8 {
        window[usize::from(at)..][..8].copy_from_slice(&self.bytes.to_le_bytes());
        at + self.len
    }
}

#[inline]
fn varint(out: &mut Buffer, value: u64) {
    let end = varint_at(out.spare(), 0, value);
    out.advance(end.into());
}

#[inline]
pub fn number(out: &mut Buffer, field: u32, value: u64) {
    let end = number_at(out.spare(), 0, field, value);
    out.advance(end.into());
}

pub fn double(out: &mut Buffer, field: u32, value: f64) {
    varint(out, (field << 3 | FIXED64).into());
    out.put(&value.to_le_bytes());
}

pub fn bytes(out: &mut Buffer, field: u32, value: impl AsRef<[u8]>) {
    varint(out, message_tag(field).into());
    varint(out, value.as_ref().len() as u64);
    out.put(value.as_ref());
}

/// A nested message, whose fields `fill` writes.
#[inline]
pub fn message(out: &mut Buffer, field: u32, fill: impl FnOnce(&mut Buffer)) {
    varint(out, message_tag(field).into());
    varint(out, 0);
    let start = out.len();
    fill(out);
    match u8::try_from(out.len() - start) {
        Ok(length @ ..0x80) => out[start - 1] = length,
        _ => widen_length(out, start),
    }
}

/// Replaces the one byte before `start` with the length of all from there on.
#[cold]
fn widen_length(out: &mut Buffer, start: usize) {
    let (end, mut length) = (out.len(), [0; 264]);
    let width = usize::from(varint_at(&mut length, 0, (end - start) as u64));
    out.put(&length[1..width]);
    out.copy_within(start..end, start + width - 1);
    out[start - 1..][..width].copy_from_slice(&length[..width]);
}

/// Takes a varint from the front of `bytes`. `None` if it is cut short or too long.
#[inline]
pub fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if *byte < 0x80 {
            return Some(value);
        }
    }
    None
}
