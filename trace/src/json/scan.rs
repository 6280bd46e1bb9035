//! JSON syntax over a slice that may stop anywhere.
//!
//! This is the command's hot path. It is not serde_json because it must tell a cut from damage,
//! keep the digits of a number, and accept what tracers really write.

use crate::flaws::Flaw;

/// The deepest nesting of arrays and objects within one event.
pub const MAX_NESTING: u32 = 512;

/// Why a scan ended early. The scanner stays at the byte in question.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ScanError {
    /// The slice ended first.
    Incomplete,
    /// Not JSON; holds what was expected.
    Expected(&'static str),
    /// Nested past [`MAX_NESTING`].
    TooDeep,
}

/// What a scan accepts although strict JSON, or a viewer, does not.
const QUIRKS: [Flaw; 5] = [
    Flaw::NonFinite,
    Flaw::NotUtf8,
    Flaw::LooseString,
    Flaw::TrailingComma,
    Flaw::LastBackslash,
];

const ONES: u64 = u64::from_ne_bytes([1; 8]);
const POWERS_OF_TEN: [i64; 8] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000];

/// The number that the digits at the start of `text` spell, and how many they are.
#[inline(always)]
fn leading_digits(text: [u8; 8]) -> (i64, usize) {
    let digits = u64::from_le_bytes(text) ^ (ONES * b'0' as u64);
    // A byte's top bit ends up set if it is above 9. A carry can only mark later bytes.
    let count = ((digits.wrapping_add(ONES * 0x76) | digits) & (ONES << 7)).trailing_zeros() / 8;
    // With zeros in front there are eight, which join into pairs, then fours, then one number.
    let ones = digits.unbounded_shl(64 - 8 * count);
    let pairs = (ones * 10 + (ones >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    let all = (fours & 0xffff) * 10_000 + (fours >> 32);
    (all.cast_signed(), count as usize)
}

/// A position in JSON text.
#[derive(Clone)]
pub struct Scanner<'a> {
    bytes: &'a [u8],
    /// The index of the next byte.
    pub at: usize,
    /// A bit for each of the [`QUIRKS`] that has been met.
    quirks: u64,
}

impl<'a> Scanner<'a> {
    /// A scanner at the start of `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            at: 0,
            quirks: 0,
        }
    }

    fn forgive(&mut self, quirk: Flaw) {
        self.quirks |= 1 << quirk as u8;
    }

    /// Calls `each` with what has been forgiven so far.
    #[inline(always)]
    pub fn quirks(&self, each: impl FnMut(Flaw)) {
        if self.quirks != 0 {
            let is_met = |quirk: &Flaw| self.quirks >> *quirk as u8 & 1 == 1;
            QUIRKS.into_iter().filter(is_met).for_each(each);
        }
    }

    /// Whether nothing has been forgiven.
    pub fn is_strict(&self) -> bool {
        self.quirks == 0
    }

    /// The text from `start` up to here.
    #[inline(always)]
    pub fn since(&self, start: usize) -> &'a [u8] {
        &self.bytes[start..self.at]
    }

    #[inline(always)]
    fn byte(&self) -> Result<u8, ScanError> {
        self.bytes
            .get(self.at)
            .copied()
            .ok_or(ScanError::Incomplete)
    }

    /// Skips white space and returns the next byte without taking it.
    #[inline(always)]
    pub fn peek(&mut self) -> Result<u8, ScanError> {
        loop {
            let byte = self.byte()?;
            if byte > b' ' || !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
                return Ok(byte);
            }
            self.at += 1;
        }
    }

    /// Takes one value that lies inside `depth` arrays and objects.
    #[inline(always)]
    pub fn value(&mut self, depth: u32) -> Result<&'a [u8], ScanError> {
        let first = self.peek()?;
        let start = self.at;
        match first {
            b'"' => self.string()?,
            b'0'..=b'9' => self.number()?,
            _ => self.on_copy(|copy| copy.other_value(first, depth))?,
        }
        Ok(self.since(start))
    }

    /// Runs a call that is not inlined on a copy, so that the scanner itself can stay in registers.
    #[inline(always)]
    fn on_copy(
        &mut self,
        call: impl FnOnce(&mut Self) -> Result<(), ScanError>,
    ) -> Result<(), ScanError> {
        let mut copy = self.clone();
        let outcome = call(&mut copy);
        (self.at, self.quirks) = (copy.at, copy.quirks);
        outcome
    }

    /// Takes `text` if it comes next. It may miss it in the slice's last eight bytes.
    #[inline(always)]
    pub fn take<const N: usize>(&mut self, text: &[u8; N]) -> bool {
        let mut wanted = [0; 8];
        wanted[..N].copy_from_slice(text);
        let found = self.ahead().is_some_and(|next| {
            (u64::from_le_bytes(*next) ^ u64::from_le_bytes(wanted)) << (64 - 8 * N) == 0
        });
        if found {
            self.at += N;
        }
        found
    }

    /// Takes members that were scanned before, if they come next and a comma follows.
    #[inline(always)]
    pub fn take_again(&mut self, members: &[u8]) -> bool {
        let after = self.bytes[self.at..].strip_prefix(members);
        let found = !members.is_empty() && matches!(after, Some([b',', ..]));
        self.at += if found { members.len() } else { 0 };
        found
    }

    /// Takes `key` and a short number, if they come next and the number has at most `SCALE` decimals. Returns it
    /// times `10^SCALE`.
    #[inline(always)]
    pub fn take_number<const SCALE: usize, const N: usize>(
        &mut self,
        key: &[u8; N],
    ) -> Option<i64> {
        let mut after = self.clone();
        let text: &[u8; 24] = after.take(key).then(|| after.ahead())??;
        let digits = |at: usize| Some(leading_digits(*text[at..].first_chunk()?));
        let (mut value, mut at) = digits(0).filter(|(_, count)| *count > 0)?;
        if at == 8 {
            let (low, count) = digits(8).filter(|(_, count)| *count < 8)?;
            (value, at) = (value * POWERS_OF_TEN[count] + low, at + count);
        }
        if at > 1 && text[0] == b'0' {
            return None;
        }
        value *= POWERS_OF_TEN[SCALE];
        if text[at] == b'.' {
            let (decimals, count) = digits(at + 1).filter(|it| (1..=SCALE).contains(&it.1))?;
            (value, at) = (
                value + decimals * POWERS_OF_TEN[SCALE - count],
                at + 1 + count,
            );
        }
        matches!(text[at], b',' | b'}').then(|| {
            self.at += N + at;
            value
        })
    }

    #[inline(always)]
    fn ahead<const N: usize>(&self) -> Option<&'a [u8; N]> {
        self.bytes.get(self.at..)?.first_chunk()
    }

    #[inline(never)]
    fn other_value(&mut self, first: u8, depth: u32) -> Result<(), ScanError> {
        match first {
            b'{' => self.object(depth, |_, _| {}),
            b'[' => self.array(depth, |_| {}),
            b'-' => {
                self.at += 1;
                if self.byte()?.is_ascii_digit() {
                    self.number()
                } else {
                    self.non_finite()
                }
            }
            _ if self.word(b"true")? || self.word(b"false")? || self.word(b"null")? => Ok(()),
            _ => self.non_finite(),
        }
    }

    /// Takes the object that starts here, and shows `each` its keys and values.
    #[inline(always)]
    pub fn object(
        &mut self,
        depth: u32,
        mut each: impl FnMut(&'a [u8], &'a [u8]),
    ) -> Result<(), ScanError> {
        let mut more = self.open(depth, b'}')?;
        while more {
            let key = self.key()?;
            each(key, self.value(depth + 1)?);
            more = self.separator(b'}', "`,` or `}`")?;
        }
        Ok(())
    }

    /// Takes the array that starts here, and shows `each` its elements.
    pub fn array(&mut self, depth: u32, mut each: impl FnMut(&'a [u8])) -> Result<(), ScanError> {
        let mut more = self.open(depth, b']')?;
        while more {
            each(self.value(depth + 1)?);
            more = self.separator(b']', "`,` or `]`")?;
        }
        Ok(())
    }

    /// Takes a key and its colon.
    #[inline(always)]
    pub fn key(&mut self) -> Result<&'a [u8], ScanError> {
        if self.peek()? != b'"' {
            return Err(ScanError::Expected("a key in double quotes"));
        }
        let start = self.at;
        self.string()?;
        let key = self.since(start);
        if self.peek()? != b':' {
            return Err(ScanError::Expected("`:`"));
        }
        self.at += 1;
        Ok(key)
    }

    /// Takes an opening bracket. Returns whether anything precedes `close`.
    #[inline(always)]
    pub fn open(&mut self, depth: u32, close: u8) -> Result<bool, ScanError> {
        if depth >= MAX_NESTING {
            return Err(ScanError::TooDeep);
        }
        self.at += 1;
        let empty = self.peek()? == close;
        self.at += usize::from(empty);
        Ok(!empty)
    }

    /// Takes a comma or `close`. Returns whether another item follows.
    #[inline(always)]
    pub fn separator(&mut self, close: u8, expected: &'static str) -> Result<bool, ScanError> {
        let byte = self.peek()?;
        if byte == b',' {
            self.at += 1;
            if self.peek()? != close {
                return Ok(true);
            }
            self.forgive(Flaw::TrailingComma);
        } else if byte != close {
            return Err(ScanError::Expected(expected));
        }
        self.at += 1;
        Ok(false)
    }

    /// Takes plain ASCII eight bytes at a time, and leaves the rest to `unusual_string`.
    #[inline(always)]
    fn string(&mut self) -> Result<(), ScanError> {
        self.at += 1;
        while let Some(chunk) = self.ahead() {
            let word = u64::from_le_bytes(*chunk);
            // A byte's top bit ends up set if it is a quote, a backslash, a control character or
            // not ASCII. A borrow can mark later bytes too, but only the first mark is used.
            let marks = ((word ^ (ONES * b'"' as u64)).wrapping_sub(ONES)
                | (word ^ (ONES * b'\\' as u64)).wrapping_sub(ONES)
                | word.wrapping_sub(ONES * b' ' as u64)
                | word)
                & (ONES << 7);
            if marks != 0 {
                let plain = marks.trailing_zeros() as usize / 8;
                self.at += plain;
                if chunk[plain] != b'"' {
                    break;
                }
                self.at += 1;
                return Ok(());
            }
            self.at += 8;
        }
        self.on_copy(Self::unusual_string)
    }

    #[inline(never)]
    fn unusual_string(&mut self) -> Result<(), ScanError> {
        let (start, mut has_bare_backslash) = (self.at, false);
        loop {
            match self.byte()? {
                b'"' => break,
                // Where a write was torn. Stopping here keeps the next line's event.
                b'\n' | 0 => return Err(ScanError::Expected("the string's closing `\"`")),
                b'\\' => {
                    self.at += 1;
                    let rest = &self.bytes[self.at..];
                    match self.byte()? {
                        // The end of an unescaped path, as in `"C:\data\",`.
                        b'"' if has_bare_backslash => match rest[1..] {
                            [] | [b','] => return Err(ScanError::Incomplete),
                            [b',', b'"' | b' ' | b'\n' | b'\r', ..] | [b'}', ..] => break,
                            _ => {}
                        },
                        b'\\' if rest.get(1) == Some(&b'"') => self.forgive(Flaw::LastBackslash),
                        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => {}
                        b'u' if rest[1..].iter().take(4).all(u8::is_ascii_hexdigit) => {}
                        _ => {
                            self.forgive(Flaw::LooseString);
                            has_bare_backslash = true;
                            continue;
                        }
                    }
                }
                ..b' ' => self.forgive(Flaw::LooseString),
                _ => {}
            }
            self.at += 1;
        }
        if str::from_utf8(&self.bytes[start..self.at]).is_err() {
            self.forgive(Flaw::NotUtf8);
        }
        self.at += 1;
        Ok(())
    }

    #[inline(always)]
    fn number(&mut self) -> Result<(), ScanError> {
        if self.byte()? == b'0' {
            self.at += 1;
        } else {
            self.digits()?;
        }
        if self.byte()? == b'.' {
            self.at += 1;
            self.digits()?;
        }
        if self.byte()? | 0x20 == b'e' {
            self.at += 1;
            self.at += usize::from(matches!(self.byte()?, b'+' | b'-'));
            self.digits()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn digits(&mut self) -> Result<(), ScanError> {
        let start = self.at;
        while self.byte()?.is_ascii_digit() {
            self.at += 1;
        }
        if self.at == start {
            Err(ScanError::Expected("a digit"))
        } else {
            Ok(())
        }
    }

    /// Python's and JavaScript's spellings, then C's and Rust's.
    fn non_finite(&mut self) -> Result<(), ScanError> {
        for word in [b"NaN".as_slice(), b"Infinity", b"nan", b"inf"] {
            if self.word(word)? {
                self.forgive(Flaw::NonFinite);
                return Ok(());
            }
        }
        Err(ScanError::Expected("a value"))
    }

    fn word(&mut self, word: &[u8]) -> Result<bool, ScanError> {
        let rest = &self.bytes[self.at..];
        if rest.starts_with(word) {
            self.at += word.len();
            Ok(true)
        } else if word.starts_with(rest) {
            Err(ScanError::Incomplete)
        } else {
            Ok(false)
        }
    }
}
