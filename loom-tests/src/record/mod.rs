//! The recording side.

#[path = "../../../src/record/categories.rs"]
pub(crate) mod categories;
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
/// The library's own `local`, which follows the gate. It has a registry of its own.
#[path = "../../../src/record/local.rs"]
pub(crate) mod thread;
#[allow(clippy::modulo_one, reason = "the models have one ticket")]
#[path = "../../../src/record/tickets.rs"]
pub(crate) mod tickets;
#[path = "../../../src/record/track.rs"]
pub(crate) mod track;

const DEFAULT_BUFFER_LIMIT: usize = 4;
pub(crate) const MAX_TRACKS: usize = 2;
