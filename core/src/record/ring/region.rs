//! A ring's memory. In a black box it also holds all that a reader needs once the process is gone. Elsewhere it has
//! only the first 48 words, and a chain with the records.
//!
//! A region is 64-bit words in the machine's byte order:
//!
//! | Word | Holds |
//! |---|---|
//! | 0 | A serial number, stored last; 0 while the region is unused |
//! | 1 | The track's number |
//! | 2 | The track's drop count |
//! | 3 | The words of the text log that are in use |
//! | 4 | Where the thread's name is in the log, plus 1; or 0 |
//! | 5 | The spans that were open when the thread moved to this ring |
//! | 16 | Records pushed |
//! | 32 | Records released |
//! | 48 on | The records, four words each, and then in a black box the text log |
//!
//! An entry of the log is a text's address, its length, and its bytes, padded to whole records.
//!
//! Another process can write to a black box's file. So the process that records keeps the first 48 words
//! in its own memory, and only copies them to the file. It reads nothing back but the records.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::chain::Chain;
use super::pool::Records;
use super::texts::Texts;
use super::words::Memory;
use crate::record::slot::{Address, NEVER_FITS, SLOT_BYTES, Slot};

const SERIAL: usize = 0;
const TID: usize = 1;
const DROPS: usize = 2;
const LOG_LEN: usize = 3;
const NAME: usize = 4;
const DEPTH: usize = 5;
const TAIL: usize = 16;
const HEAD: usize = 32;
const RECORDS: usize = 48;

/// A shared handle to one region's words.
#[derive(Clone)]
pub struct Region {
    /// That of `private`, or else the same as `copy`.
    header: NonNull<[AtomicU64; RECORDS]>,
    /// The next three are what `_owner` lends, kept so that the hot path makes no virtual call. With a chain,
    /// `records` is a block of that.
    copy: NonNull<[AtomicU64; RECORDS]>,
    records: Cell<NonNull<Records>>,
    log: NonNull<[AtomicU64]>,
    _owner: Arc<dyn AsRef<[AtomicU64]> + Send + Sync>,
    private: Option<Arc<Private>>,
    chained: Option<Arc<Chained>>,
}

/// All of a region that is in no file.
struct Chained {
    header: [AtomicU64; RECORDS],
    chain: Chain,
}

impl AsRef<[AtomicU64]> for Chained {
    fn as_ref(&self) -> &[AtomicU64] {
        &self.header
    }
}

/// What a region in a file keeps out of that file's reach.
struct Private {
    header: [AtomicU64; RECORDS],
    known: Texts,
}

// SAFETY: the pointers stand for shared references to atomics, which `_owner` and `private` keep alive,
// or which live for ever.
unsafe impl Send for Region {}

impl Region {
    /// The size of a region for `capacity` records, without a log.
    pub fn words_for(capacity: usize) -> usize {
        capacity.saturating_mul(4).saturating_add(RECORDS)
    }

    /// A view of the words that `owner` lends. Those beyond [`Region::words_for`] are the log.
    /// `None` if they are too few, or if `capacity` is more than a ring may have.
    pub fn new(owner: Arc<dyn AsRef<[AtomicU64]> + Send + Sync>, capacity: usize) -> Option<Self> {
        if capacity >= NEVER_FITS {
            return None;
        }
        let (header, rest) = (*owner).as_ref().split_first_chunk()?;
        let (records, log) = rest.split_at_checked(capacity.checked_mul(4)?)?;
        let (header, records, log) = (header.into(), records.as_chunks().0.into(), log.into());
        Some(Self {
            header,
            copy: header,
            records: Cell::new(records),
            log,
            _owner: owner,
            private: None,
            chained: None,
        })
    }

    /// A region whose records are in `chain`. `None` if its capacity is more than a ring may have.
    pub(super) fn chained(chain: Chain) -> Option<Self> {
        if chain.capacity >= NEVER_FITS {
            return None;
        }
        let header = [const { AtomicU64::new(0) }; RECORDS];
        let chained = Arc::new(Chained { header, chain });
        let mut region = Self::new(Arc::clone(&chained) as _, 0)?;
        region.chained = Some(chained);
        Some(region)
    }

    /// Makes it an empty region of a black box's file, for the track `tid`.
    pub(crate) fn assign(mut self, tid: u32) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        // SAFETY: `Private` is nothing but `AtomicU64`s, for which all zeroes is valid.
        let private = unsafe { Arc::<Private>::new_zeroed().assume_init() };
        self.header = NonNull::from(&private.header);
        self.private = Some(private);
        for word in [SERIAL, DROPS, NAME, DEPTH, LOG_LEN, TAIL, HEAD] {
            self.set(word, 0);
        }
        self.set(TID, tid.into());
        // Relaxed: only uniqueness matters.
        self.set(SERIAL, SERIALS.fetch_add(1, Ordering::Relaxed) + 1);
        self
    }

    /// In a black box's file: the texts that are in the log.
    #[inline(always)]
    pub(super) fn known(&self) -> Option<&Texts> {
        self.private.as_ref().map(|private| &private.known)
    }

    #[inline(always)]
    fn header(&self) -> &[AtomicU64; RECORDS] {
        // SAFETY: borrowed from `_owner` or `private`, which are alive, never move and are never
        // borrowed mutably.
        unsafe { self.header.as_ref() }
    }

    fn log(&self) -> &[AtomicU64] {
        // SAFETY: as in `header`.
        unsafe { self.log.as_ref() }
    }

    fn get(&self, word: usize) -> u64 {
        self.header()[word].load(Ordering::Relaxed)
    }

    #[inline]
    fn set(&self, word: usize, value: u64) {
        self.set_copy(word, value);
        // Relaxed: these words are read by the thread that stored them, or after the ring's hand-over.
        self.header()[word].store(value, Ordering::Relaxed);
    }

    /// Release: a kill may fall anywhere, so what a word vouches for must be stored before it.
    #[inline(always)]
    fn set_copy(&self, word: usize, value: u64) {
        // SAFETY: as in `header`.
        let copy = unsafe { self.copy.as_ref() };
        copy[word].store(value, Ordering::Release);
    }

    pub fn serial(&self) -> u64 {
        self.get(SERIAL)
    }

    pub fn tid(&self) -> u32 {
        self.get(TID) as u32
    }

    pub fn drops(&self) -> u64 {
        self.get(DROPS)
    }

    /// The records ever released, and those ever pushed.
    pub fn head_and_tail(&self) -> [u64; 2] {
        [self.get(HEAD), self.get(TAIL)]
    }

    pub fn capacity(&self) -> usize {
        Memory::capacity(self)
    }

    pub fn first_depth(&self) -> u64 {
        self.get(DEPTH)
    }

    /// The thread's name, if the log has it.
    pub fn thread_name(&self) -> Option<String> {
        Some(
            self.text_at(usize::try_from(self.get(NAME)).ok()?.checked_sub(1)?)?
                .1,
        )
    }

    /// Every text in the log, or `None` if it is damaged.
    pub fn texts(&self) -> Option<Vec<(Address, String)>> {
        let (mut texts, mut at) = (Vec::new(), 0);
        while (at as u64) < self.get(LOG_LEN) {
            let (address, text) = self.text_at(at)?;
            at += entry_words(address.len);
            texts.push((address, text));
        }
        Some(texts)
    }

    fn text_at(&self, at: usize) -> Option<(Address, String)> {
        let mut words = self
            .log()
            .get(at..)?
            .iter()
            .map(|word| word.load(Ordering::Relaxed));
        let address = Address {
            at: words.next()?,
            len: usize::try_from(words.next()?).ok()?,
        };
        let bytes: Vec<u8> = words.flat_map(u64::to_le_bytes).take(address.len).collect();
        (bytes.len() == address.len).then_some((address, String::from_utf8(bytes).ok()?))
    }

    #[inline]
    pub(super) fn note_drops(&self, total: u64) {
        self.set(DROPS, total);
    }

    pub(super) fn note_depth(&self, depth: usize) {
        self.set(DEPTH, depth as u64);
    }

    pub(super) fn note_name(&self, name: &str) {
        if let Some(at) = self.append(0, name) {
            self.set(NAME, at as u64 + 1);
        }
    }

    /// Appends to the log, and returns where. `None` if it is full.
    pub(super) fn append(&self, address: u64, text: &str) -> Option<usize> {
        let at = self.get(LOG_LEN) as usize;
        let entry = self.log().get(at..)?.get(..entry_words(text.len()))?;
        let bytes = text
            .as_bytes()
            .chunks(SLOT_BYTES)
            .flat_map(|chunk| Slot::from_bytes(chunk).0);
        for (to, word) in entry
            .iter()
            .zip([address, text.len() as u64].into_iter().chain(bytes))
        {
            to.store(word, Ordering::Relaxed);
        }
        self.set(LOG_LEN, (at + entry.len()) as u64);
        Some(at)
    }
}

fn entry_words(text_len: usize) -> usize {
    2 + 4 * text_len.div_ceil(SLOT_BYTES)
}

impl Memory for Region {
    #[inline]
    fn head(&self) -> &AtomicU64 {
        &self.header()[HEAD]
    }

    #[inline(always)]
    fn tail(&self) -> &AtomicU64 {
        &self.header()[TAIL]
    }

    #[inline]
    fn chain(&self) -> Option<&Chain> {
        self.chained.as_ref().map(|chained| &chained.chain)
    }

    #[inline(always)]
    fn records(&self) -> &Records {
        // SAFETY: as in `header`, or it is what `enter` was given.
        unsafe { self.records.get().as_ref() }
    }

    #[inline]
    fn enter(&self, block: &'static Records) {
        self.records.set(block.into());
    }

    #[inline]
    fn copy_head(&self, head: u64) {
        self.set_copy(HEAD, head);
    }

    #[inline(always)]
    fn copy_tail(&self, tail: u64) {
        self.set_copy(TAIL, tail);
    }
}
