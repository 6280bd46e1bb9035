//! The seam between the protocol and a ring's memory. A producer puts, then publishes; a consumer peeks,
//! advances, then releases.

mod arena;
mod chain;
mod pool;
mod region;
#[cfg(test)]
mod tests;
mod texts;
pub(crate) mod words;

use std::sync::Arc;

pub use pool::Pool;
pub use region::Region;

use super::slot::Address;
use chain::Chain;

/// Hands out regions: the black box.
pub trait RegionSupply: Send + Sync {
    /// A region that no ring is using, or `None` if the file cannot grow.
    fn region(&self) -> Option<Region>;
}

/// The ring that a thread should have.
#[derive(Clone)]
pub struct RingConfig {
    pub capacity: usize,
    /// The black box, if rings are to live in one.
    pub supply: Option<Arc<dyn RegionSupply>>,
}

impl PartialEq for RingConfig {
    fn eq(&self, other: &Self) -> bool {
        let supply = |config: &Self| {
            config
                .supply
                .as_ref()
                .map(|supply| Arc::as_ptr(supply).addr())
        };
        self.capacity == other.capacity && supply(self) == supply(other)
    }
}

impl RingConfig {
    pub fn in_memory(capacity: usize) -> Self {
        Self {
            capacity,
            supply: None,
        }
    }

    /// A new ring for the track `tid`. `None` if the capacity is too large.
    /// A black box that cannot grow reports that itself, and the thread gets an ordinary ring.
    pub(crate) fn make(&self, tid: u32, pool: &'static Pool) -> Option<(Producer, Consumer)> {
        let in_memory = || Region::chained(Chain::new(pool, self.capacity));
        let in_file = self.supply.as_ref().and_then(|supply| supply.region());
        in_file
            .map(|region| region.assign(tid))
            .or_else(in_memory)
            .map(words::new)
    }
}

pub(crate) type Producer = words::Producer<Region>;

impl Producer {
    /// Whether records can point to texts without [`Producer::intern`].
    #[inline(always)]
    pub fn is_in_memory(&self) -> bool {
        self.memory().known().is_none()
    }

    /// For a ring in a black box: a quick test, which may miss, of whether a text needs no [`Producer::intern`].
    #[inline(always)]
    pub fn recent_texts(&self) -> Option<impl Fn(&'static str) -> bool> {
        let known = self.memory().known()?;
        Some(
            #[inline(always)]
            |text: &'static str| text.is_empty() || known.is_recent(Address::of(text)),
        )
    }

    /// Makes `text` known to whoever will read the ring. False if there is no room for it.
    #[inline(always)]
    pub fn intern(&mut self, text: &'static str) -> bool {
        let region = self.memory();
        let Some(known) = region.known().filter(|_| !text.is_empty()) else {
            return true;
        };
        let address = Address::of(text);
        known.is_recent(address)
            || known.add(text, move || region.append(address.at, text).is_some())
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

pub type Consumer = words::Consumer<Region>;

impl Consumer {
    /// For a ring in a file, whose records may be damaged: the test of whether an address is a text's.
    pub fn text_check(&self) -> Option<impl Fn(Address) -> bool> {
        let known = self.memory().known()?;
        Some(|address| known.contains(address))
    }

    /// For a ring in a black box: its serial number, and the records ever read from it.
    pub fn position(&self) -> Option<(u64, u64)> {
        Some((self.memory().serial(), self.read_count())).filter(|(serial, _)| *serial != 0)
    }
}
