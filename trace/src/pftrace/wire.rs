//! Protobuf's wire format, as it is read.

use std::borrow::Cow;

const VARINT: u32 = 0;
const FIXED64: u32 = 1;
pub const LENGTH: u32 = 2;
const FIXED32: u32 = 5;

/// Why bytes are not a trace's.
pub type Malformed = &'static str;

/// Why a packet was not read.
pub enum Stop {
    /// It is damaged, and reading can go on after it.
    Malformed(Malformed),
    Failed(anyhow::Error),
}

impl From<Malformed> for Stop {
    fn from(cause: Malformed) -> Self {
        Self::Malformed(cause)
    }
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

/// One field that was read. It has a `value` or `bytes`, as its wire type says.
#[derive(Clone, Copy)]
pub struct WireField<'a> {
    pub number: u32,
    pub value: u64,
    pub bytes: &'a [u8],
}

impl<'a> WireField<'a> {
    pub fn text(self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.bytes)
    }

    /// Adds the numbers of a repeated field, which may be packed, to `list`. `are_fixed` ones have 8 bytes.
    pub fn add_to(self, list: &mut Vec<u64>, are_fixed: bool) -> Result<(), Malformed> {
        let mut packed = self.bytes;
        if packed.is_empty() {
            list.push(self.value);
        } else if are_fixed {
            let (numbers, _) = packed.as_chunks();
            list.extend(numbers.iter().copied().map(u64::from_le_bytes));
        } else {
            while !packed.is_empty() {
                list.push(take_varint(&mut packed)?);
            }
        }
        Ok(())
    }
}

pub fn bytes(field: Option<WireField<'_>>) -> &[u8] {
    field.map_or(&[], |field| field.bytes)
}

pub fn value(field: Option<WireField<'_>>) -> Option<u64> {
    field.map(|field| field.value)
}

/// Takes a varint from the front of `bytes`.
#[inline]
pub fn take_varint(bytes: &mut &[u8]) -> Result<u64, Malformed> {
    ringtrace_writer::pftrace::take_varint(bytes).ok_or("a number is cut short or too long")
}

/// Shows `each` the fields of a message.
#[inline(always)]
pub fn fields<'a>(
    mut message: &'a [u8],
    mut each: impl FnMut(WireField<'a>) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    const SHORT: Malformed = "a field is longer than its message";
    while !message.is_empty() {
        let tag = u32::try_from(take_varint(&mut message)?).or(Err("a tag is too large"))?;
        let (number, mut value, mut bytes) = (tag >> 3, 0, &[][..]);
        match tag & 7 {
            VARINT => value = take_varint(&mut message)?,
            kind @ (FIXED64 | FIXED32) => {
                let fixed = message.split_off(..if kind == FIXED64 { 8 } else { 4 });
                value =
                    (fixed.ok_or(SHORT)?.iter()).rfold(0, |sum, byte| sum << 8 | u64::from(*byte));
            }
            LENGTH => {
                let length = usize::try_from(take_varint(&mut message)?).or(Err(SHORT))?;
                bytes = message.split_off(..length).ok_or(SHORT)?;
            }
            _ => return Err("a field has an unknown wire type"),
        }
        each(WireField {
            number,
            value,
            bytes,
        })?;
    }
    Ok(())
}

/// The last of a message's fields with each of these numbers.
#[inline]
pub fn pick<const N: usize>(
    message: &[u8],
    numbers: [u32; N],
) -> Result<[Option<WireField<'_>>; N], Malformed> {
    let mut found = [None; N];
    fields(message, |field| {
        if let Some(at) = numbers.iter().position(|number| *number == field.number) {
            found[at] = Some(field);
        }
        Ok(())
    })?;
    Ok(found)
}
