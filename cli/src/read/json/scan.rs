//! JSON syntax over a slice that may stop anywhere.
//!
//! This is the command's hot path. It is not serde_json because it must tell a cut from damage,
//! keep the digits of a number, and accept what tracers really write: see [`Quirks`].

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

/// What a scan accepted although strict JSON, or a viewer, does not.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quirks(u8);

impl Quirks {
    /// A bare `NaN`, `Infinity` or `inf`.
    pub const NON_FINITE: Self = Self(1);
    /// A string that is not UTF-8.
    pub const NOT_UTF8: Self = Self(2);
    /// A string with a raw control character or an unknown escape.
    pub const LOOSE_STRING: Self = Self(4);
    /// A comma before a closing bracket.
    pub const TRAILING_COMMA: Self = Self(8);
    /// A string that ends in `\\`.
    pub const LAST_BACKSLASH: Self = Self(16);

    /// Whether `quirk` is among them.
    pub fn has(self, quirk: Self) -> bool {
        self.0 & quirk.0 != 0
    }

    /// Whether there are any.
    #[inline]
    pub fn any(self) -> bool {
        self.0 != 0
    }

    pub fn add(&mut self, quirk: Self) {
        self.0 |= quirk.0;
    }
}

/// A position in JSON text.
#[derive(Clone)]
pub struct Scanner<'a> {
    bytes: &'a [u8],
    /// The index of the next byte.
    pub at: usize,
    /// What has been forgiven so far.
    pub quirks: Quirks,
}

impl<'a> Scanner<'a> {
    /// A scanner at the start of `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            at: 0,
            quirks: Quirks::default(),
        }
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

    /// Takes a short number, if one with at most `SCALE` decimals comes next and ends a member.
    /// Returns it times `10^SCALE`.
    #[inline(always)]
    pub fn take_scaled<const SCALE: usize>(&mut self) -> Option<i64> {
        let text: &[u8; 20] = self.ahead()?;
        let digit = |at: usize| {
            text[at]
                .is_ascii_digit()
                .then(|| i64::from(text[at] - b'0'))
        };
        let (mut value, mut at) = (digit(0)?, 1);
        if value != 0 {
            while at < 15
                && let Some(digit) = digit(at)
            {
                (value, at) = (value * 10 + digit, at + 1);
            }
        }
        let point = SCALE > 0 && text[at] == b'.' && digit(at + 1).is_some();
        at += usize::from(point);
        for _ in 0..SCALE {
            value *= 10;
            if point && let Some(digit) = digit(at) {
                (value, at) = (value + digit, at + 1);
            }
        }
        matches!(text[at], b',' | b'}').then(|| {
            self.at += at;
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
            self.quirks.add(Quirks::TRAILING_COMMA);
        } else if byte != close {
            return Err(ScanError::Expected(expected));
        }
        self.at += 1;
        Ok(false)
    }

    /// Takes plain ASCII eight bytes at a time, and leaves the rest to `unusual_string`.
    #[inline(always)]
    fn string(&mut self) -> Result<(), ScanError> {
        const ONES: u64 = u64::from_ne_bytes([1; 8]);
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
                        b'\\' if rest.get(1) == Some(&b'"') => {
                            self.quirks.add(Quirks::LAST_BACKSLASH)
                        }
                        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => {}
                        b'u' if rest[1..].iter().take(4).all(u8::is_ascii_hexdigit) => {}
                        _ => {
                            self.quirks.add(Quirks::LOOSE_STRING);
                            has_bare_backslash = true;
                            continue;
                        }
                    }
                }
                ..b' ' => self.quirks.add(Quirks::LOOSE_STRING),
                _ => {}
            }
            self.at += 1;
        }
        if str::from_utf8(&self.bytes[start..self.at]).is_err() {
            self.quirks.add(Quirks::NOT_UTF8);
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
                self.quirks.add(Quirks::NON_FINITE);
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
