//! Reads the track events of other writers: the Perfetto SDK, Chrome, tracing-perfetto.
//!
//! Their packets are in order only within a sequence, while a track or an arrow can have events of several. So
//! `decode` first resolves what depends on the sequence, with its `clocks`, and the events wait on disk. Then they
//! are sorted by time, and `emit` spells each as a Chrome event, on the thread or the id that `tracks` gives it.

mod clocks;
mod decode;
mod emit;
#[cfg(test)]
mod tests;
mod tracks;

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use bytemuck::{Pod, Zeroable};

use self::decode::Decoder;
use self::emit::Emitter;
use super::Receiver;
use super::packets::{Packets, unpack};
use crate::read::{Flaw, Visitor};
use crate::spool::{Record, Sorter, Spool};
use crate::terminal::counted;

/// What an [`Item`] is, unless it is a legacy event of that phase.
mod kind {
    pub const BEGIN: u8 = 1;
    pub const END: u8 = 2;
    pub const INSTANT: u8 = 3;
    pub const INTEGER: u8 = 4;
    pub const DOUBLE: u8 = 5;
    pub const FLOW: u8 = 6;
    pub const ENDING_FLOW: u8 = 7;
}

/// An event that waits for its turn.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Item {
    ts: i64,
    /// Its place among the items, and that of its packet in the file.
    number: u64,
    offset: u64,
    track: u64,
    /// The `pid` and the `tid` that it has without a track, or 0.
    thread: [i64; 2],
    /// A sample's bits, a flow's id, or else where its keys are in the spool. Those are JSON, each after a comma.
    value: u64,
    /// How many bytes of the keys are its name and category.
    label_bytes: u32,
    kind: u8,
    padding: [u8; 3],
}

impl Record for Item {
    type Key = (i64, u64);

    fn key(&self) -> Self::Key {
        (self.ts, self.number)
    }
}

/// How many things of each kind were passed over.
#[derive(Default)]
struct Skipped(BTreeMap<&'static str, u64>);

impl Skipped {
    fn add(&mut self, what: &'static str) {
        *self.0.entry(what).or_default() += 1;
    }

    fn to_text(&self) -> String {
        Vec::from_iter(self.0.iter().map(|(what, count)| counted(*count, what))).join(", ")
    }
}

pub(super) fn read(packets: &mut Packets<'_>, out: &mut Receiver<'_, impl Visitor>) -> Result<()> {
    let (mut decoder, mut items, mut spool) =
        (Decoder::default(), Sorter::default(), Spool::default());
    packets.each(|packet| {
        if packet.follows_damage {
            decoder.note_damage();
        }
        let mut take = |bytes: &[u8]| {
            let outcome = decoder.packet(bytes);
            for (mut item, keys) in decoder.ready.drain(..).filter(|_| outcome.is_ok()) {
                (item.number, item.offset) = (items.len(), packet.offset);
                if let Some(keys) = keys {
                    item.value = spool.push(&keys)?;
                }
                items.push(item)?;
            }
            Ok(outcome)
        };
        unpack(packet.bytes, &mut take)
    })?;

    if items.len() == 0 {
        let (name, skipped) = (packets.name, decoder.skipped.to_text());
        let others = if skipped.is_empty() {
            skipped
        } else {
            format!(", only {skipped}")
        };
        bail!(
            "{name}: it is a Perfetto trace with no slices, instants or counters that can be read{others}"
        );
    }
    let mut emitter = Emitter::new(&decoder.tracks, &mut decoder.skipped);
    emitter.metadata(decoder.clocks.anchor(), &mut |json| out.json(json, 0))?;
    let mut spool = spool.into_reader(2048)?;
    items.drain(|item| emitter.item(item, &mut spool, &mut |json| out.json(json, item.offset)))?;
    let unusable = emitter.finish(&mut |json| out.json(json, 0))? + decoder.unusable;

    let skipped = decoder.skipped.to_text();
    for (flaw, count, what) in [
        (Flaw::Unread, skipped.len() as u64, skipped),
        (Flaw::Unusable, unusable, counted(unusable, "event")),
        (
            Flaw::WriterLoss,
            decoder.losses,
            counted(decoder.losses, "place"),
        ),
    ] {
        if count > 0 {
            out.flaws.add(flaw, || what);
        }
    }
    Ok(())
}
