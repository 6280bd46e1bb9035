//! How notes and progress reach the user. Until the program calls [`set`], they go nowhere.

use std::io::{self, Read};
use std::sync::OnceLock;

/// Takes a further amount of work that is done. An error stops the work.
pub type Advance = Box<dyn Fn(u64) -> io::Result<()>>;

pub struct Console {
    pub say: fn(&str),
    /// Begins to show work with this label, and this total if that is known.
    pub progress: fn(&str, Option<u64>) -> Advance,
}

static CONSOLE: OnceLock<Console> = OnceLock::new();

pub fn set(console: Console) {
    let _ = CONSOLE.set(console);
}

pub(crate) fn say(note: &str) {
    CONSOLE.get().inspect(|console| (console.say)(note));
}

/// Some work, which is shown until this is dropped.
pub(crate) struct Progress(Option<Advance>, u64);

impl Progress {
    pub fn new(label: &str, total: Option<u64>) -> Self {
        Self(CONSOLE.get().map(|it| (it.progress)(label, total)), 0)
    }

    fn advance(&self, amount: u64) -> io::Result<()> {
        self.0.as_ref().map_or(Ok(()), |advance| advance(amount))
    }

    #[inline]
    pub fn step(&mut self) -> io::Result<()> {
        const STRIDE: u64 = 1 << 14;
        self.1 += 1;
        match self.1 % STRIDE {
            0 => self.advance(STRIDE),
            _ => Ok(()),
        }
    }
}

/// A reader whose bytes are the work.
pub(crate) struct Watched<R>(pub R, pub Progress);

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.advance(count as u64).map(|()| count)
    }
}
