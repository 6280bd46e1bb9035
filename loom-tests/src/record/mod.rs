//! The recording side.

#[path = "../../../src/record/entry.rs"]
pub(crate) mod entry;
#[path = "../../../src/record/handoff.rs"]
pub(crate) mod handoff;
pub(crate) mod local;
#[path = "../../../src/record/recorder.rs"]
pub(crate) mod recorder;
#[path = "../../../src/record/registry.rs"]
pub(crate) mod registry;
pub(crate) mod ring;
#[path = "../../../src/record/room.rs"]
pub(crate) mod room;
#[path = "../../../src/record/slot.rs"]
pub(crate) mod slot;
#[allow(clippy::modulo_one, reason = "the models have one ticket")]
#[path = "../../../src/record/tickets.rs"]
pub(crate) mod tickets;
#[path = "../../../src/record/track.rs"]
pub(crate) mod track;

pub(crate) const MAX_TRACKS: usize = 2;
