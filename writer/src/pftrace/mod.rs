//! Perfetto's protobuf format: a row of packets, with nothing before or after them.
//!
//! Each thread is a sequence of packets, with its own default track, interned names and clocks. A
//! span is a begin packet and an end packet. `docs/format.md` says how every event is spelled.
//!
//! A timestamp is the distance from the last one on its clock, and cannot be negative. Spans come
//! as they end, so a parent's begin is older than its children. It goes on the first of the
//! sequence's further clocks that has not passed it, which keeps its distance short too.
//!
//! Each of those clocks is tied to the wall clock, which is Perfetto's timeline. Version 1 tied them to `BOOTTIME`, and
//! had no lanes and no deflated packets.
//!
//! What Perfetto has no field for goes in fields of our own, which Perfetto skips and
//! the `ringtrace` command reads.

mod args;
#[cfg(not(ringtrace_injected))]
mod deflate;
mod encode;
mod intern;
mod packet;
mod raw;
#[allow(missing_docs)]
pub mod schema;
mod sequence;
mod typed;
pub(crate) mod wire;

pub use args::MAX_DEPTH;
#[cfg(not(ringtrace_injected))]
pub(crate) use deflate::Deflater;
pub use encode::{Encoder, MAX_TRACKS};
pub use packet::STATELESS;
pub use raw::{Portion, id_number};
pub use sequence::Sort;
pub use wire::take_varint;
