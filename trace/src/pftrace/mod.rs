//! Perfetto's protobuf format. `ringtrace_writer::pftrace` describes how ringtrace uses it.
//!
//! `packets` splits the bytes up, and `wire` is protobuf itself. `decode` makes an event of each packet, with the
//! `tracks`, `clocks` and `values` that earlier ones define. `slices` puts it on its thread, and joins a slice's begin
//! and end. Our own packets come in an order that allows that at once. Those of other writers are in order only
//! within a sequence, and are sorted by time in between. `write` goes the other way, with `lanes`.

mod clocks;
mod decode;
#[cfg(test)]
mod foreign_tests;
mod lanes;
mod packets;
mod slices;
#[cfg(test)]
mod tests;
mod tracks;
mod values;
mod wire;
mod write;

use anyhow::{Context, Result, bail, ensure};
use bytemuck::{Pod, Zeroable};
use ringtrace::__private::counted;
use ringtrace_writer::pftrace::STATELESS;
use ringtrace_writer::pftrace::schema::{packet, private};

use self::decode::{Decoder, Form, Place};
use self::packets::{Packets, split_packet};
use self::slices::{Out, Slices};
use self::wire::Stop;
pub use self::write::Ordered;
use crate::input::Buffered;
use crate::spool::{Record, Sorter, Spool};
use crate::{Flaw, Flaws, Phase, TraceEvent, Visitor};

/// Hands `visitor` the trace in `bytes`, which errors call `name`.
pub fn read(name: &str, bytes: Buffered<'_>, visitor: &mut impl Visitor) -> Result<Flaws> {
    let (start_is_lost, mut packets) = (bytes.start_is_lost, Packets::new(name, bytes));
    let (mut flaws, mut has_events) = (Flaws::default(), false);
    let out = &mut |event: &TraceEvent<'_>| {
        flaws.check_event(event);
        has_events |= event.phase != Phase::Missing;
        visitor.event(event)
    };
    // Only our own first release leaves a file without its start.
    let is_ours = start_is_lost
        || is_ours(packets.first()?).with_context(|| format!("cannot read {name}"))?;
    let (decoder, stray_ends) = match is_ours {
        true => read_own(&mut packets, start_is_lost, out)?,
        false => read_foreign(&mut packets, out)?,
    };
    flaws.append(packets.flaws);
    flaws.append(decoder.flaws);
    let unusable = match (start_is_lost, is_ours && !decoder.is_damaged) {
        (true, _) => Flaw::LostContext,
        (_, true) => Flaw::Damage,
        _ => Flaw::Unusable,
    };
    for (flaw, count, noun) in [
        (unusable, decoder.unusable + stray_ends, "event"),
        (Flaw::Shifted, decoder.shifted, "event"),
        (Flaw::WriterLoss, decoder.losses, "place"),
    ] {
        (count > 0).then(|| flaws.add(flaw, || counted(count, noun)));
    }
    let skipped = decoder.skipped.to_text();
    (!skipped.is_empty()).then(|| flaws.add(Flaw::Unread, || skipped));
    (!has_events).then(|| flaws.add(Flaw::Empty, String::new));
    Ok(flaws)
}

fn is_ours(first_packet: &[u8]) -> Result<bool> {
    match wire::pick(first_packet, [private::FORMAT]).map(|[it]| wire::bytes(it)) {
        Ok(private::SIGNATURE | private::SIGNATURE_1) => Ok(true),
        Ok(format) if format.starts_with(b"ringtrace ") => {
            bail!("a newer version of ringtrace wrote it")
        }
        _ => Ok(false),
    }
}

/// Returns the decoder, and how many ends had no begin.
fn read_own(
    packets: &mut Packets<'_>,
    start_is_lost: bool,
    out: &mut impl Out,
) -> Result<(Decoder, u64)> {
    let mut reader = OwnReader::new();
    reader.decoder.is_damaged = start_is_lost;
    packets.each(|packet| {
        if packet.follows_damage {
            reader.decoder.note_damage();
            reader.slices.forget_open(out)?;
        }
        reader.packet(packet.bytes, packet.offset, out)
    })?;
    Ok((reader.decoder, reader.slices.finish(out)?))
}

/// An event's time, its position in the spool, and the fields of its [`Place`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Waiting(i64, u64, [u64; 3], [i64; 2]);

impl Record for Waiting {
    type Key = (i64, u64);

    fn key(&self) -> Self::Key {
        (self.0, self.1)
    }
}

fn read_foreign(packets: &mut Packets<'_>, out: &mut impl Out) -> Result<(Decoder, u64)> {
    let (mut decoder, mut order, mut spool) =
        (Decoder::default(), Sorter::default(), Spool::default());
    packets.each(|packet| {
        if packet.follows_damage {
            decoder.note_damage();
        }
        decoder.packet(packet.bytes, packet.offset, &mut |_, place, event| {
            let numbers = [place.track, place.counter, place.form as u64];
            order.push(Waiting(
                event.ts.unwrap_or(0),
                spool.push(event)?,
                numbers,
                place.thread,
            ))
        })
    })?;
    let (name, skipped) = (packets.name, decoder.skipped.to_text());
    let only = if skipped.is_empty() { "" } else { ", only " };
    ensure!(
        order.count() > 0,
        "{name}: it is a Perfetto trace with no slices, instants or counters that can be read{only}{skipped}"
    );
    decoder.tracks.metadata(decoder.clocks.anchor(), out)?;
    let (mut spool, mut slices) = (spool.into_reader()?, Slices::default());
    order.drain(|&Waiting(_, position, [track, counter, form], thread)| {
        let form = [Form::Typed, Form::Legacy, Form::Whole][form as usize];
        slices.take(
            &decoder.tracks,
            Place {
                track,
                thread,
                counter,
                form,
            },
            &mut spool.get(position)?,
            out,
        )
    })?;
    (0..slices.async_arrow_ends).for_each(|_| decoder.skipped.add("async arrow end"));
    Ok((decoder, slices.finish(out)?))
}

/// Reads a trace of ours, packet by packet.
pub struct OwnReader {
    decoder: Decoder,
    slices: Slices,
}

impl OwnReader {
    pub fn new() -> Self {
        let (mut decoder, slices) = (Decoder::default(), Slices::default());
        (decoder.tracks.are_ours, decoder.clocks.are_ours) = (true, true);
        Self { decoder, slices }
    }

    #[inline]
    fn packet(&mut self, bytes: &[u8], offset: u64, out: &mut impl Out) -> Result<(), Stop> {
        (self.decoder).packet(bytes, offset, &mut |tracks, place, event| {
            self.slices.take(tracks, place, event, out)
        })
    }

    /// Does what [`json_lines`](crate::input::follow::json_lines) does. The trailer is the packets at the end that
    /// belong to no thread's sequence.
    pub fn follow(&mut self, bytes: &[u8], visit: &mut impl FnMut(&TraceEvent<'_>, bool)) -> usize {
        let (mut packets, mut at, mut done) = (Vec::new(), 0, (0, 0));
        while let Ok(Some((content, length))) = split_packet(&bytes[at..])
            && let Ok([sequence, deflated]) =
                wire::pick(content, [packet::SEQUENCE, packet::DEFLATED])
            && sequence.or(deflated).is_some()
        {
            packets.push(content);
            at += length;
            if wire::value(sequence) != Some(STATELESS.into()) {
                done = (packets.len(), at);
            }
        }
        let (mut of_trailer, mut show) = (Self::new(), |event: &TraceEvent<'_>, in_trailer| {
            visit(event, in_trailer);
            Ok(())
        });
        for (at, content) in packets.into_iter().enumerate() {
            let reader = if at < done.0 {
                &mut *self
            } else {
                &mut of_trailer
            };
            let _ = reader.packet(content, 0, &mut |event: &TraceEvent<'_>| {
                show(event, at >= done.0)
            });
        }
        let _ = (of_trailer.slices).finish(&mut |event: &TraceEvent<'_>| show(event, true));
        done.1
    }
}
