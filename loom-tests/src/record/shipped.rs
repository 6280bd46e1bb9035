//! The library's own way into a ring, which follows the gate. It has a registry of its own.

#[path = "../../../core/src/record/emit.rs"]
pub(crate) mod emit;
#[path = "../../../core/src/record/local.rs"]
pub(crate) mod local;

use super::{
    DEFAULT_BUFFER_LIMIT, MAX_TRACKS, UNTRACKED, cleanup, entry, recorder, registry, ring, slot,
    track, track_ids,
};
