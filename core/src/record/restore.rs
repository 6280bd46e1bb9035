//! The tracks of a process that is gone, from the rings that it left in a black box.

use std::collections::HashMap;
use std::sync::Arc;

use super::registry::Registry;
use super::ring::{Consumer, Region, RingConfig};
use super::track::Track;

impl Registry {
    /// A registry of its own for `rings`, which come oldest first, each with the number of its records that
    /// have been read. The addresses in those records mean nothing in this process.
    pub fn restored(rings: impl IntoIterator<Item = (Region, u64)>) -> Self {
        let registry = Self::new(RingConfig::in_memory(2), usize::MAX);
        let mut tracks = HashMap::new();
        for (region, read) in rings {
            let track = tracks.entry(region.tid()).or_insert_with(|| {
                let track = Arc::new(Track::new(region.tid(), Default::default()));
                registry.add(&track);
                track
            });
            track.count_drops(region.drops().saturating_sub(track.dropped()));
            if let Some(name) = region.thread_name() {
                track.rename(name.into());
            }
            track.hand_over(Consumer::resume(region, read));
        }
        registry
    }
}
