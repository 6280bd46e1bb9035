//! Reads protobuf traces.
//!
//! `packets` splits the bytes up. If ringtrace wrote them, `state` makes events of them, exactly as they were in
//! JSON; `ringtrace_writer::pftrace` describes that format. Any other writer's go to `foreign`. `values` decodes
//! arguments, and `wire` is protobuf itself.

mod foreign;
mod packets;
mod state;
#[cfg(test)]
mod tests;
mod values;
mod wire;

use std::io::Read;

use anyhow::{Context, Result, bail};
use ringtrace_writer::pftrace::STATELESS;
use ringtrace_writer::pftrace::schema::{packet, private};

use self::packets::{Packets, describe, is_deflated, split_packet, unpack_own};
use self::state::State;
use super::event::{Event, Visitor};
use super::flaws::{Flaw, Flaws};
use super::json::{Quirks, Scanner};
use crate::terminal::counted;

/// Hands `visitor` the trace in `bytes`, which errors call `name`.
///
/// If `leading_nuls` came before `bytes`, the signature is lost with the rest of the file's start.
pub fn read(
    name: &str,
    bytes: &mut dyn Read,
    leading_nuls: u64,
    live: bool,
    visitor: &mut impl Visitor,
) -> Result<Flaws> {
    let mut packets = Packets::new(name, bytes, leading_nuls, live);
    let mut out = Receiver {
        visitor,
        flaws: Flaws::default(),
        has_events: false,
    };
    if leading_nuls > 0
        || is_ours(packets.first()?).with_context(|| format!("cannot read {name}"))?
    {
        read_own(&mut packets, leading_nuls > 0, &mut out)?;
    } else {
        foreign::read(&mut packets, &mut out)?;
    }
    out.flaws.append(packets.flaws);
    if !out.has_events {
        out.flaws.add(Flaw::Empty, String::new);
    }
    Ok(out.flaws)
}

fn read_own(
    packets: &mut Packets<'_>,
    start_is_lost: bool,
    out: &mut Receiver<'_, impl Visitor>,
) -> Result<()> {
    let mut state = State::default();
    state.start_is_lost = start_is_lost;
    packets.each(|packet| {
        if packet.follows_damage {
            state.note_damage();
            out.decoded(&mut state)?;
        }
        let mut take = |bytes: &[u8]| match state.packet(bytes, packet.offset) {
            Ok([]) => out.decoded(&mut state).map(Ok),
            Ok(json) => out.json(json, packet.offset).map(Ok),
            Err(cause) => Ok(Err(cause)),
        };
        unpack_own(packet.bytes, &mut take)
    })?;
    state.finish();
    out.decoded(&mut state)?;
    let lost = if start_is_lost {
        Flaw::LostContext
    } else {
        Flaw::Unusable
    };
    for (flaw, count) in [(lost, state.skipped), (Flaw::Shifted, state.shifted)] {
        if count > 0 {
            out.flaws.add(flaw, || counted(count, "event"));
        }
    }
    Ok(())
}

/// Decodes a stream's file piece by piece.
#[derive(Default)]
pub struct Follower(State);

impl Follower {
    /// Does what [`json_lines`](super::follow::json_lines) does. The trailer is the packets at the end that
    /// belong to no thread's sequence.
    pub fn read(&mut self, bytes: &[u8], visit: &mut impl FnMut(&Event<'_>, bool)) -> usize {
        let (mut packets, mut at, mut done) = (Vec::new(), 0, (0, 0));
        while let Ok(Some((content, length))) = split_packet(&bytes[at..])
            && let Ok([sequence]) = wire::pick(content, [packet::SEQUENCE])
            && (sequence.is_some() || is_deflated(content))
        {
            packets.push(content);
            at += length;
            if sequence.is_none_or(|sequence| sequence.value != u64::from(STATELESS)) {
                done = (packets.len(), at);
            }
        }
        let (body, trailer) = packets.split_at(done.0);
        let mut of_trailer = State::default();
        of_trailer.is_version_1 = self.0.is_version_1;
        for (packets, state, in_trailer) in
            [(body, &mut self.0, false), (trailer, &mut of_trailer, true)]
        {
            let mut show = |state: &mut State, json: &[u8]| {
                let decoded = state.ready.iter().filter_map(|decoded| decoded.event());
                decoded
                    .chain(Event::parse(json))
                    .for_each(|event| visit(&event, in_trailer));
                state.ready.clear();
            };
            for content in packets {
                let mut take = |bytes: &[u8]| {
                    let json = state.packet(bytes, 0).unwrap_or_default();
                    show(state, json);
                    Ok(Ok(()))
                };
                let _ = unpack_own(content, &mut take);
            }
            if in_trailer {
                state.finish();
                show(state, &[]);
            }
        }
        done.1
    }
}

fn is_ours(first_packet: &[u8]) -> Result<bool> {
    match wire::pick(first_packet, [private::FORMAT]) {
        Ok([Some(format)])
            if [private::SIGNATURE, private::SIGNATURE_1].contains(&format.bytes) =>
        {
            Ok(true)
        }
        Ok([Some(format)]) if format.bytes.starts_with(b"ringtrace ") => {
            bail!("a newer version of ringtrace wrote it")
        }
        _ => Ok(false),
    }
}

/// Passes events on to a visitor, and counts their flaws.
struct Receiver<'a, V> {
    visitor: &'a mut V,
    flaws: Flaws,
    has_events: bool,
}

impl<V: Visitor> Receiver<'_, V> {
    fn decoded(&mut self, state: &mut State) -> Result<()> {
        for decoded in &state.ready {
            self.event(
                decoded.event().as_ref(),
                decoded.values.quirks,
                decoded.offset,
            )?;
        }
        state.ready.clear();
        Ok(())
    }

    fn json(&mut self, text: &[u8], offset: u64) -> Result<()> {
        let mut scanner = Scanner::new(text);
        let event = Event::take(&mut scanner).ok().filter(|_| text[0] == b'{');
        let event = event.map(|event| Event { offset, ..event });
        self.event(event.as_ref(), scanner.quirks, offset)
    }

    fn event(&mut self, event: Option<&Event<'_>>, quirks: Quirks, offset: u64) -> Result<()> {
        let Some(event) = event else {
            self.flaws
                .add(Flaw::Damage, || describe(offset, "its JSON does not parse"));
            return Ok(());
        };
        self.flaws.check_event(event, quirks);
        self.has_events |= event.phase != 0;
        self.visitor.event(event)
    }
}
