//! Numbers for names, categories and argument keys.

use std::collections::HashMap;

use crate::Text;

/// The most texts of one sort that get a number; all fit two bytes. Later ones are written in full.
const MAX_TEXTS: usize = 16_383;

/// The longest run-time text that gets a number.
const MAX_RUNTIME_BYTES: usize = 256;

const SLOTS: usize = 1024;

/// The numbers of one sort of text, from 1. All threads share them.
#[derive(Debug, Default)]
pub struct Table {
    numbers: HashMap<Box<str>, u16>,
    /// Static texts by their address: the address, the length and the number. Empty until used.
    recent: Vec<(usize, usize, u16)>,
}

fn slot(text: &str) -> usize {
    ((text.as_ptr().addr() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize % SLOTS
}

impl Table {
    /// The number of a static text that was asked for lately.
    #[inline(always)]
    pub fn recent(&self, text: &'static str) -> Option<u16> {
        let &(address, length, number) = self.recent.get(slot(text))?;
        (address == text.as_ptr().addr() && length == text.len()).then_some(number)
    }

    /// The text's number, if it has one or there is room.
    #[inline]
    pub fn number(&mut self, text: Text<'_>) -> Option<u16> {
        match text {
            Text::Static(text) => self.recent(text).or_else(|| self.remember(text)),
            Text::Runtime(text) if text.len() <= MAX_RUNTIME_BYTES => self.look_up(text),
            Text::Runtime(_) => None,
        }
    }

    #[cold]
    fn remember(&mut self, text: &'static str) -> Option<u16> {
        let number = self.look_up(text)?;
        self.recent.resize(SLOTS, (0, 0, 0));
        self.recent[slot(text)] = (text.as_ptr().addr(), text.len(), number);
        Some(number)
    }

    fn look_up(&mut self, text: &str) -> Option<u16> {
        self.numbers.get(text).copied().or_else(|| {
            let number =
                (self.numbers.len() < MAX_TEXTS).then_some(self.numbers.len() as u16 + 1)?;
            self.numbers.insert(text.into(), number);
            Some(number)
        })
    }
}

/// The numbers of one table that a sequence has defined.
#[derive(Debug, Default)]
pub struct Defined(Vec<u64>);

impl Defined {
    #[inline(always)]
    pub fn has(&self, number: u16) -> bool {
        self.0
            .get(usize::from(number / 64))
            .is_some_and(|word| word >> (number % 64) & 1 == 1)
    }

    pub fn add(&mut self, number: u16) {
        let word = usize::from(number / 64);
        self.0.resize(self.0.len().max(word + 1), 0);
        self.0[word] |= 1 << (number % 64);
    }
}
