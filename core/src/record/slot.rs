//! The fixed-size record, which is a [`Slot`] in the code, and how an event is laid out in records.
//!
//! An event is one head, then its parts, which enter the ring together (rule 1).
//!
//! | | word 0, from bit 0 | word 1 | word 2 | word 3 |
//! |---|---|---|---|---|
//! | head | tag:6, has parts:1, after a hole:1, name length:12, category length:12, drops:32 | ticks | name's address | category's address, or a value |
//! | part | tag:8, key length:24, text length:32 | key's address | value, or 8 bytes of text | value, or 8 more |
//!
//! Text beyond a part's 16 bytes fills the records after it. Addresses are those of `&'static str`s.
//! `drops` is the low half of the track's drop count, on the first event after a hole.
//!
//! Black-box files hold these records, so a change here is a new version of that format.

/// Tags of heads, and what their last word holds.
pub mod head {
    pub const BEGIN: u8 = 1;
    /// 1 if an argument of the span was refused.
    pub const END: u8 = 2;
    pub const INSTANT: u8 = 3;
    /// The value.
    pub const COUNTER: u8 = 4;
    /// The value's bits.
    pub const GAUGE: u8 = 5;
    /// The depth of the open span that its parts belong to.
    pub const LATE_ARGS: u8 = 6;
    pub const RAW: u8 = 7;
    /// A raw event with the bits of its own `ts` in place of ticks.
    pub const RAW_AT: u8 = 8;
    /// The begin of a raw block. `END` ends it.
    pub const BLOCK: u8 = 9;
    pub const ASYNC_BEGIN: u8 = 10;
    /// The ticket.
    pub const ASYNC_END: u8 = 11;
    pub const FLOW_START: u8 = 12;
    /// The ticket.
    pub const FLOW_END: u8 = 13;
    /// A whole async span, recorded at its end. Its `TICKET` is only an id, and then 1 if a minimum
    /// duration applies to it.
    pub const WHOLE_ASYNC: u8 = 14;
    /// The id of an arrow to another process.
    pub const REMOTE_START: u8 = 15;
    /// The id of an arrow from another process.
    pub const REMOTE_END: u8 = 16;
    /// The number of a sample of the heap, which was taken in the spans that are open here. It is no event.
    pub const HEAP_SAMPLE: u8 = 17;
    pub const LAST: u8 = HEAP_SAMPLE;
}

/// Tags of parts, which are from 32 to 63, where those of heads are below 32. Those up to `STR` are arguments.
pub mod part {
    pub const BOOL: u8 = 32;
    /// 128 bits.
    pub const INT: u8 = 33;
    /// 128 bits.
    pub const UINT: u8 = 34;
    pub const FLOAT: u8 = 35;
    pub const STR: u8 = 36;
    pub const NAME: u8 = 37;
    pub const CAT: u8 = 38;
    pub const TICKET: u8 = 39;
    /// A raw event's `pid` and `tid`.
    pub const OWNER: u8 = 40;
    /// A raw event's `ph`.
    pub const PHASE: u8 = 41;
    /// A raw event's optional keys, as the writer packs an object.
    pub const FIELDS: u8 = 42;
    /// The bits of a block's own `ts`.
    pub const STAMP: u8 = 43;
    /// The ticks and the track where an async span or an arrow began, before it was recorded.
    pub const SINCE: u8 = 44;
    /// The ticks and the track where an async span ended, before it was recorded.
    pub const UNTIL: u8 = 45;
    /// The number of a task, and the ticks at which its life began.
    pub const TASK: u8 = 46;
    /// The ticks between a task's polls, and those of its whole life.
    pub const AWAITING: u8 = 47;
    /// The event is named after the first line of its argument `message`, in at most this many bytes.
    pub const NAMED_BY_MESSAGE: u8 = 48;
    pub const LAST: u8 = NAMED_BY_MESSAGE;
}

const TAG: u64 = 0x3f;
const HAS_PARTS: u64 = 1 << 6;
const AFTER_HOLE: u64 = 1 << 7;
/// The longest name or category that a head can point to.
pub const MAX_HEAD_TEXT: usize = 0xfff;
/// The longest key, and the longest text in a part: 16 MiB.
pub const MAX_PART_TEXT: usize = 0xff_ffff;
pub const SLOT_BYTES: usize = 32;
/// More records than any ring has: `Region::new` refuses this capacity. It is the size given to an event
/// that cannot be written as it is.
pub(super) const NEVER_FITS: usize = u32::MAX as usize / 8;
pub const BYTES_IN_PART: usize = 16;

/// One record.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C, align(32))]
pub struct Slot(pub [u64; 4]);

/// Where a `&'static str` lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Address {
    pub at: u64,
    pub len: usize,
}

impl Address {
    #[inline(always)]
    pub fn of(text: &'static str) -> Self {
        Self {
            at: text.as_ptr().expose_provenance() as u64,
            len: text.len(),
        }
    }
}

impl Slot {
    /// A head. `value` shares its word with the category, so one of the two is empty.
    #[inline(always)]
    pub fn head(tag: u8, ticks: u64, name: &'static str, cat: &'static str, value: u64) -> Self {
        debug_assert!(name.len().max(cat.len()) <= MAX_HEAD_TEXT && (cat.is_empty() || value == 0));
        let first =
            u64::from(tag % part::BOOL) | (name.len() as u64) << 8 | (cat.len() as u64) << 20;
        let last = if cat.is_empty() {
            value
        } else {
            Address::of(cat).at
        };
        Self([first, ticks, Address::of(name).at, last])
    }

    #[inline(always)]
    pub fn end(ticks: u64, lost_args: bool) -> Self {
        Self([head::END.into(), ticks, 0, lost_args.into()])
    }

    #[inline(always)]
    pub fn part(tag: u8, key: &'static str, text_len: usize, value: [u64; 2]) -> Self {
        debug_assert!(key.len().max(text_len) <= MAX_PART_TEXT);
        let first = u64::from(tag % part::BOOL + part::BOOL)
            | (key.len() as u64) << 8
            | (text_len as u64) << 32;
        Self([first, Address::of(key).at, value[0], value[1]])
    }

    #[inline(always)]
    pub fn with_parts(mut self, any: bool) -> Self {
        self.0[0] |= if any { HAS_PARTS } else { 0 };
        self
    }

    pub fn after_hole(mut self, drops: u64) -> Self {
        self.0[0] |= AFTER_HOLE | drops << 32;
        self
    }

    /// Up to 32 bytes, padded with zeroes.
    #[inline(always)]
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(last_words(bytes, bytes.len()))
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; SLOT_BYTES] {
        let mut bytes = [0; SLOT_BYTES];
        bytes.copy_from_slice(self.0.map(u64::to_le_bytes).as_flattened());
        bytes
    }

    /// Starts fetching the records that a reader will come to 2 KiB after this one.
    #[inline(always)]
    pub fn prefetch_later_ones(&self) {
        #[cfg(all(target_arch = "x86_64", not(miri)))]
        // SAFETY: a prefetch changes nothing and never faults, whatever the address.
        unsafe {
            std::arch::asm!("prefetcht0 [{} + 2048]", in(reg) self, options(nostack, readonly, preserves_flags));
        }
    }

    #[inline(always)]
    pub fn tag(&self) -> u8 {
        (self.0[0] & TAG) as u8
    }

    /// The tag of a head that has no parts and follows no hole; else a number that is no tag.
    #[inline(always)]
    pub fn plain_tag(&self) -> u8 {
        self.0[0] as u8
    }

    /// Whether its first word is one that a head can have.
    #[inline]
    pub fn is_head(&self) -> bool {
        match self.tag() {
            head::END => self.0[0] == u64::from(head::END),
            head::BEGIN..=head::LAST => self.0[0] & AFTER_HOLE != 0 || self.0[0] >> 32 == 0,
            _ => false,
        }
    }

    #[inline(always)]
    pub fn is_part(&self) -> bool {
        self.tag() >= part::BOOL
    }

    #[inline(always)]
    pub fn has_parts(&self) -> bool {
        self.0[0] & HAS_PARTS != 0
    }

    #[inline(always)]
    pub fn drops_before(&self) -> Option<u32> {
        (self.0[0] & AFTER_HOLE != 0).then_some((self.0[0] >> 32) as u32)
    }

    #[inline(always)]
    pub fn ticks(&self) -> u64 {
        self.0[1]
    }

    #[inline(always)]
    pub fn name(&self) -> Address {
        Address {
            at: self.0[2],
            len: (self.0[0] >> 8) as usize & MAX_HEAD_TEXT,
        }
    }

    #[inline(always)]
    pub fn cat(&self) -> Address {
        Address {
            at: self.0[3],
            len: (self.0[0] >> 20) as usize & MAX_HEAD_TEXT,
        }
    }

    #[inline(always)]
    pub fn value(&self) -> u64 {
        self.0[3]
    }

    #[inline]
    pub fn key(&self) -> Address {
        Address {
            at: self.0[1],
            len: (self.0[0] >> 8) as usize & MAX_PART_TEXT,
        }
    }

    #[inline]
    pub fn part_value(&self) -> [u64; 2] {
        [self.0[2], self.0[3]]
    }

    #[inline]
    pub fn text_len(&self) -> usize {
        (self.0[0] >> 32) as usize & MAX_PART_TEXT
    }
}

/// The last `count` of `bytes`, which is from 1 to 32 or all of them, padded with zeroes. They are put together in
/// registers: a word that is loaded from a buffer just filled byte by byte has to wait for those stores.
#[inline(always)]
pub fn last_words(bytes: &[u8], count: usize) -> [u64; 4] {
    let half = |bytes: &[u8; 4]| u64::from(u32::from_le_bytes(*bytes));
    let byte = |at: usize| u64::from(bytes[at]) << (8 * at);
    // Loads that overlap, in place of a loop over the odd bytes.
    let last = match (bytes.last_chunk(), bytes.first_chunk(), bytes.last_chunk()) {
        (Some(word), ..) => u64::from_le_bytes(*word) >> (8 * (count.wrapping_neg() % 8)),
        (_, Some(low), Some(high)) => half(low) | half(high) << (8 * (bytes.len() - 4)),
        _ if bytes.is_empty() => 0,
        _ => byte(0) | byte(bytes.len() / 2) | byte(bytes.len() - 1),
    };
    let rest = &bytes[bytes.len() - count..];
    let word = |at: usize| u64::from_le_bytes(rest[at..at + 8].try_into().expect("eight bytes"));
    match count {
        ..=8 => [last, 0, 0, 0],
        9..=16 => [word(0), last, 0, 0],
        17..=24 => [word(0), word(8), last, 0],
        _ => [word(0), word(8), word(16), last],
    }
}

/// The records that a part with this much text takes.
#[inline(always)]
pub fn part_slots(text_len: usize) -> usize {
    1 + (text_len + SLOT_BYTES - BYTES_IN_PART - 1) / SLOT_BYTES
}
