//! Splits a file into packets, and finds the next whole one after damage.

use std::io::{self, ErrorKind, Read};

use anyhow::{Context, Result};
use flate2::read::ZlibDecoder;
use ringtrace_writer::pftrace::schema::{PACKET, packet};
use ruzstd::decoding::StreamingDecoder;

use super::wire::{self, Malformed, Stop, WireField};
use crate::input::Buffered;
use crate::{Flaw, Flaws};

/// The longest packet that is read.
pub const MAX_PACKET_BYTES: u64 = 128 << 20;
/// Reading goes on where this many sound packets follow one another within so many bytes, or up to the end.
const SOUND_PACKETS: usize = 3;
const LOOKAHEAD: usize = 1 << 20;

pub struct Packet<'a> {
    pub bytes: &'a [u8],
    pub offset: u64,
    /// Something was skipped just before it.
    pub follows_damage: bool,
}

pub struct Packets<'r> {
    pub name: &'r str,
    window: Buffered<'r>,
    pub flaws: Flaws,
}

impl<'r> Packets<'r> {
    pub fn new(name: &'r str, window: Buffered<'r>) -> Self {
        let flaws = Flaws::default();
        Self {
            name,
            window,
            flaws,
        }
    }

    fn extend(&mut self) -> Result<bool> {
        (self.window.extend()).with_context(|| format!("cannot read {}", self.name))
    }

    /// The first packet, which is not taken. Without a sound one, the file is no trace.
    pub fn first(&mut self) -> Result<&[u8]> {
        while split_packet(self.window.rest()) == Ok(None) && self.extend()? {}
        let first =
            split_packet(self.window.rest()).and_then(|found| found.ok_or("it is cut short"));
        let checked = first.and_then(|(packet, _)| wire::pick(packet, []).map(|_| packet));
        checked
            .map_err(|cause| anyhow::anyhow!("cannot read {}: {}", self.name, describe(0, cause)))
    }

    /// Shows `visit` every packet.
    #[inline]
    pub fn each(&mut self, mut visit: impl FnMut(Packet<'_>) -> Result<(), Stop>) -> Result<()> {
        let (mut follows_damage, is_live) = (false, self.window.is_live);
        loop {
            let offset = self.window.offset();
            let cause = match split_packet(self.window.rest()) {
                Ok(Some((bytes, length))) => match visit(Packet {
                    bytes,
                    offset,
                    follows_damage,
                }) {
                    Ok(()) => {
                        self.window.advance(length);
                        follows_damage = false;
                        continue;
                    }
                    Err(Stop::Malformed(cause)) => Some(cause),
                    Err(Stop::Failed(error)) => return Err(error),
                },
                Ok(None) => match self.extend()? {
                    true => continue,
                    false => None,
                },
                Err(cause) => Some(cause),
            };
            let is_left = !self.window.rest().is_empty();
            if is_left && !is_live && self.resume()? {
                let skipped = self.window.offset() - offset;
                let cause = describe(offset, cause.unwrap_or("it is longer than the file"));
                (self.flaws).add(Flaw::Damage, || format!("{skipped} bytes skipped; {cause}"));
                follows_damage = true;
                continue;
            }
            let error = |kind, cause| io::Error::new(kind, describe(offset, cause));
            let cut = is_left.then(|| error(ErrorKind::UnexpectedEof, "it is cut short"));
            let damage = cause.map(|cause| error(ErrorKind::InvalidData, cause));
            if let Some(error) = damage.or(self.window.broken.take()).or(cut) {
                self.flaws.add_early_end(&error, offset, is_live);
            }
            return Ok(());
        }
    }

    /// Skips to the next sound packet, if there is one.
    #[cold]
    fn resume(&mut self) -> Result<bool> {
        let mut is_all_there = false;
        while !self.window.rest().is_empty() {
            self.window.advance(1);
            while !is_all_there && self.window.rest().len() < LOOKAHEAD {
                is_all_there = !self.extend()?;
            }
            if is_sound(self.window.rest()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn is_sound(mut bytes: &[u8]) -> bool {
    for found in 0..SOUND_PACKETS {
        let Ok(Some((content, length))) = split_packet(bytes) else {
            return found > 0 && bytes.is_empty();
        };
        // It is a whole write, and has a checksum.
        if matches!(wire::pick(content, [packet::DEFLATED]), Ok([Some(it)]) if unpack(it, &mut |_| Ok(())).is_ok())
        {
            return true;
        }
        let signs = [
            PACKET,
            packet::SEQUENCE,
            packet::TRACK,
            packet::DEFLATED,
            packet::ZSTD,
        ];
        if !matches!(wire::pick(content, signs), Ok([None, rest @ ..]) if rest.iter().any(Option::is_some))
        {
            return false;
        }
        bytes = &bytes[length..];
    }
    true
}

/// The first packet's content, and its length with its header. `None` if more bytes are needed.
#[inline]
pub fn split_packet(bytes: &[u8]) -> Result<Option<(&[u8], usize)>, Malformed> {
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

/// Shows `take` the packets in a field that holds them compressed.
pub fn unpack(
    field: WireField<'_>,
    take: &mut dyn FnMut(&[u8]) -> Result<(), Stop>,
) -> Result<(), Stop> {
    const DAMAGED: Malformed = "its compressed content is damaged, or past the limit of 128 MiB";
    let (mut bytes, mut source) = (Vec::new(), field.bytes);
    // zstd may have several frames.
    while !source.is_empty() {
        let decoder: Box<dyn Read> = match field.number {
            packet::ZSTD => Box::new(StreamingDecoder::new(&mut source).or(Err(DAMAGED))?),
            _ => Box::new(ZlibDecoder::new(std::mem::take(&mut source))),
        };
        let room = MAX_PACKET_BYTES - bytes.len() as u64;
        decoder
            .take(room)
            .read_to_end(&mut bytes)
            .or(Err(DAMAGED))?;
    }
    let mut rest = &bytes[..];
    while let Ok(Some((packet, length))) = split_packet(rest) {
        take(packet)?;
        rest = &rest[length..];
    }
    Ok(rest.is_empty().then_some(()).ok_or(DAMAGED)?)
}

pub fn describe(offset: u64, cause: &str) -> String {
    format!("the protobuf packet at byte {offset}: {cause}")
}
