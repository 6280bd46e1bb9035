//! The seam between the protocol and a ring's memory. A producer puts, then publishes; a consumer peeks,
//! then releases.

mod region;
pub(crate) mod words;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

pub(crate) use region::Region;

use super::slot::Address;
use crate::mapping::Mapping;

/// Places in the table of known texts. A region's log fills before it does: an entry is 6 words or more.
const KNOWN: usize = 1 << 14;

/// Hands out regions: the black box.
pub(crate) trait RegionSupply: Send + Sync {
    /// An empty region for the track `tid`, or `None` if the file cannot grow.
    fn region(&self, tid: u32) -> Option<Region>;
}

/// The ring that a thread should have.
#[derive(Clone)]
pub(crate) struct Plan {
    pub capacity: usize,
    /// The black box, if rings are to live in one.
    pub supply: Option<Arc<dyn RegionSupply>>,
}

impl PartialEq for Plan {
    fn eq(&self, other: &Self) -> bool {
        let supply = |plan: &Self| {
            plan.supply
                .as_ref()
                .map(|supply| Arc::as_ptr(supply).addr())
        };
        self.capacity == other.capacity && supply(self) == supply(other)
    }
}

impl Plan {
    pub fn in_memory(capacity: usize) -> Self {
        Self {
            capacity,
            supply: None,
        }
    }

    /// A new ring for the track `tid`. `None` if memory has run out. A black box that cannot grow
    /// reports that itself, and the thread gets an ordinary ring.
    pub fn make(&self, tid: u32) -> Option<(Producer, Consumer)> {
        let (region, known) = match self.supply.as_ref().and_then(|supply| supply.region(tid)) {
            Some(region) => (
                region,
                vec![[0; 2]; KNOWN].into_boxed_slice().try_into().ok(),
            ),
            None => {
                let pages = Mapping::anonymous(Region::words_for(self.capacity)).ok()?;
                (Region::new(Arc::new(pages), self.capacity)?, None)
            }
        };
        let (ring, consumer) = words::new(region);
        Some((Producer { ring, known }, consumer))
    }
}

pub(crate) struct Producer {
    ring: words::Producer<Region>,
    /// In a black box: the address and length of each text in the log, by open addressing. Length 0 is
    /// a free place.
    known: Option<Box<[[u64; 2]; KNOWN]>>,
}

impl Deref for Producer {
    type Target = words::Producer<Region>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.ring
    }
}

impl DerefMut for Producer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.ring
    }
}

impl Producer {
    /// Whether records can point to texts without [`Producer::introduce`].
    #[inline(always)]
    pub fn shares_our_memory(&self) -> bool {
        self.known.is_none()
    }

    /// Makes `text` known to whoever will read the ring. False if there is no room for it.
    #[inline(always)]
    pub fn introduce(&mut self, text: &'static str) -> bool {
        let Some(known) = self.known.as_mut().filter(|_| !text.is_empty()) else {
            return true;
        };
        let at = Address::of(text).at;
        let place = (at.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize % KNOWN;
        (known[place][0] == at && known[place][1] == text.len() as u64)
            || probe(known, place, text, self.ring.memory())
    }

    /// The next three tell a ring that outlives the process what else its reader needs.
    #[inline]
    pub fn note_drops(&mut self, total: u64) {
        self.memory().note_drops(total);
    }

    pub fn note_depth(&mut self, depth: usize) {
        self.memory().note_depth(depth);
    }

    pub fn note_name(&mut self, name: &str) {
        self.memory().note_name(name);
    }
}

/// Looks on from `place`, and puts the text in the log if it is new.
#[cold]
fn probe(
    known: &mut [[u64; 2]; KNOWN],
    mut place: usize,
    text: &'static str,
    region: &Region,
) -> bool {
    let key = [Address::of(text).at, text.len() as u64];
    while known[place][1] != 0 {
        if known[place] == key {
            return true;
        }
        place = (place + 1) % KNOWN;
    }
    let added = region.append(key[0], text).is_some();
    if added {
        known[place] = key;
    }
    added
}

pub(crate) type Consumer = words::Consumer<Region>;

impl Consumer {
    /// For a ring in a black box: its serial number, and the records ever released from it.
    pub fn position(&self) -> Option<(u64, u64)> {
        Some((self.memory().serial(), self.released())).filter(|(serial, _)| *serial != 0)
    }
}
