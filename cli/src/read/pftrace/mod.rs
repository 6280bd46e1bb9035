//! Reads the protobuf traces that ringtrace writes.
//!
//! This file splits the bytes into packets, and `state` makes events of them. `values` decodes
//! arguments, and `wire` is protobuf itself. `ringtrace_writer::pftrace` describes the format.

mod state;
#[cfg(test)]
mod tests;
mod values;
mod wire;

use std::io::{self, ErrorKind, Read};

use anyhow::{Context, Result, bail};
use ringtrace_writer::pftrace::STATELESS;
use ringtrace_writer::pftrace::schema::{PACKET, packet, private};

use self::state::State;
use self::wire::Malformed;
use super::event::{Event, Visitor};
use super::flaws::{Flaw, Flaws};
use super::json::{Quirks, Scanner};
use super::window::Window;
use crate::terminal::counted;

/// The longest packet that is read.
const MAX_PACKET_BYTES: u64 = 128 << 20;

const FOREIGN: &str = "it is a Perfetto protobuf trace that ringtrace did not write (byte 0 starts \
    no ringtrace signature); convert it with Perfetto's `traceconv json` first";

/// Hands `visitor` the trace in `bytes`, which errors call `name`. A cut or damaged file gives
/// every event before the bad packet.
///
/// If `leading_nuls` came before `bytes`, the signature is lost with the rest of the file's start.
pub fn read(
    name: &str,
    bytes: &mut dyn Read,
    leading_nuls: u64,
    live: bool,
    visitor: &mut impl Visitor,
) -> Result<Flaws> {
    let cannot_read = || format!("cannot read {name}");
    let (mut window, mut state) = (Window::new(bytes), State::default());
    state.start_is_lost = leading_nuls > 0;
    let mut out = Receiver {
        visitor,
        flaws: Flaws::default(),
        has_events: false,
    };
    let mut needs_signature = leading_nuls == 0;
    let (offset, failure) = loop {
        let offset = leading_nuls + window.offset();
        let error = |kind, cause| io::Error::new(kind, describe(offset, cause));
        let (packet, length) = match split_packet(window.rest()) {
            Ok(Some(found)) => found,
            Ok(None) => {
                if window.extend().with_context(cannot_read)? {
                    continue;
                }
                let is_cut = needs_signature || !window.rest().is_empty();
                let cut = is_cut.then(|| error(ErrorKind::UnexpectedEof, "it is cut short"));
                break (offset, window.broken.or(cut));
            }
            Err(cause) => break (offset, Some(error(ErrorKind::InvalidData, cause))),
        };
        if std::mem::take(&mut needs_signature) {
            check_signature(packet).with_context(cannot_read)?;
        }
        match state.packet(packet, offset) {
            Ok([]) => out.decoded(&mut state)?,
            Ok(json) => out.json(json, offset)?,
            Err(cause) => break (offset, Some(error(ErrorKind::InvalidData, cause))),
        }
        window.take(length);
    };
    state.finish();
    out.decoded(&mut state)?;
    match failure {
        Some(error) if needs_signature => return Err(error).with_context(cannot_read),
        Some(error) => out.flaws.add_early_end(&error, offset, live),
        None => {}
    }
    if state.skipped > 0 {
        out.flaws
            .add(Flaw::LostContext, || counted(state.skipped, "event"));
    }
    if !out.has_events {
        out.flaws.add(Flaw::Empty, String::new);
    }
    Ok(out.flaws)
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
            && let Ok([Some(sequence)]) = wire::pick(content, [packet::SEQUENCE])
        {
            packets.push(content);
            at += length;
            if sequence.value != u64::from(STATELESS) {
                done = (packets.len(), at);
            }
        }
        let (body, trailer) = packets.split_at(done.0);
        for (packets, state, in_trailer) in [
            (body, &mut self.0, false),
            (trailer, &mut State::default(), true),
        ] {
            let mut show = |state: &mut State, json| {
                let decoded = state.ready.iter().filter_map(|decoded| decoded.event());
                decoded
                    .chain(Event::parse(json))
                    .for_each(|event| visit(&event, in_trailer));
                state.ready.clear();
            };
            for content in packets {
                let json = state.packet(content, 0).unwrap_or_default();
                show(state, json);
            }
            if in_trailer {
                state.finish();
                show(state, &[]);
            }
        }
        done.1
    }
}

/// The first packet's content, and its length with its header. `None` if more bytes are needed.
#[inline]
fn split_packet(bytes: &[u8]) -> Result<Option<(&[u8], usize)>, Malformed> {
    let mut rest = bytes;
    let mut varint = || match rest.len() < 10 && rest.iter().all(|byte| *byte >= 0x80) {
        true => Ok(None),
        false => wire::take_varint(&mut rest).map(Some),
    };
    if varint()?.is_some_and(|tag| tag != u64::from(PACKET << 3 | wire::LENGTH)) {
        return Err("it has another tag");
    }
    let packet = match varint()? {
        Some(length @ ..=MAX_PACKET_BYTES) => rest.split_off(..length as usize),
        Some(_) => return Err("it is past the limit of 128 MiB"),
        None => None,
    };
    Ok(packet.map(|packet| (packet, bytes.len() - rest.len())))
}

fn check_signature(packet: &[u8]) -> Result<()> {
    match wire::pick(packet, [private::FORMAT]) {
        Ok([Some(format)]) if format.bytes == private::SIGNATURE => Ok(()),
        Ok([Some(_)]) => bail!("a newer version of ringtrace wrote it"),
        _ => bail!(FOREIGN),
    }
}

fn describe(offset: u64, cause: &str) -> String {
    format!("the protobuf packet at byte {offset}: {cause}")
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
