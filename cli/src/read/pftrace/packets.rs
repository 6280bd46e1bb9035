//! Splits a file into packets, and finds the next whole one after damage.

use std::io::{self, ErrorKind, Read};

use anyhow::{Context, Result};
use flate2::read::ZlibDecoder;
use ringtrace_writer::pftrace::schema::{PACKET, packet};

use super::wire::{self, Malformed};
use crate::read::flaws::{Flaw, Flaws};
use crate::read::window::Window;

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
    window: Window<'r>,
    /// The offset of the first byte in its file.
    base: u64,
    /// In a live file, what looks like damage is where a stream has overwritten its trailer.
    live: bool,
    pub flaws: Flaws,
}

impl<'r> Packets<'r> {
    pub fn new(name: &'r str, bytes: &'r mut dyn Read, base: u64, live: bool) -> Self {
        let (window, flaws) = (Window::new(bytes), Flaws::default());
        Self {
            name,
            window,
            base,
            live,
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

    /// Shows `visit` every packet. Its inner error says that the packet is damaged.
    #[inline]
    pub fn each(
        &mut self,
        mut visit: impl FnMut(Packet<'_>) -> Result<Result<(), Malformed>>,
    ) -> Result<()> {
        let mut follows_damage = false;
        loop {
            let offset = self.base + self.window.offset();
            let cause = match split_packet(self.window.rest()) {
                Ok(Some((bytes, length))) => match visit(Packet {
                    bytes,
                    offset,
                    follows_damage,
                })? {
                    Ok(()) => {
                        self.window.take(length);
                        follows_damage = false;
                        continue;
                    }
                    Err(cause) => Some(cause),
                },
                Ok(None) => match self.extend()? {
                    true => continue,
                    false => None,
                },
                Err(cause) => Some(cause),
            };
            let is_left = !self.window.rest().is_empty();
            if is_left && !self.live && self.resume()? {
                let skipped = self.base + self.window.offset() - offset;
                let cause = describe(offset, cause.unwrap_or("it is longer than the file"));
                (self.flaws).add(Flaw::Damage, || format!("{skipped} bytes skipped; {cause}"));
                follows_damage = true;
                continue;
            }
            let error = |kind, cause| io::Error::new(kind, describe(offset, cause));
            let cut = is_left.then(|| error(ErrorKind::UnexpectedEof, "it is cut short"));
            let damage = cause.map(|cause| error(ErrorKind::InvalidData, cause));
            if let Some(error) = damage.or(self.window.broken.take()).or(cut) {
                self.flaws.add_early_end(&error, offset, self.live);
            }
            return Ok(());
        }
    }

    /// Skips to the next sound packet, if there is one.
    #[cold]
    fn resume(&mut self) -> Result<bool> {
        let mut is_all_there = false;
        while !self.window.rest().is_empty() {
            self.window.take(1);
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
        if is_deflated(content) && matches!(unpack(content, &mut |_| Ok(Ok(()))), Ok(Ok(()))) {
            return true;
        }
        let signs = [PACKET, packet::SEQUENCE, packet::TRACK, packet::DEFLATED];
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

/// Shows `take` a packet, or the packets in it if it is a deflated one.
#[inline]
pub fn unpack(
    content: &[u8],
    take: &mut impl FnMut(&[u8]) -> Result<Result<(), Malformed>>,
) -> Result<Result<(), Malformed>> {
    match wire::pick(content, [packet::DEFLATED]) {
        Ok([Some(deflated)]) => inflate(deflated.bytes, take),
        _ => take(content),
    }
}

/// [`unpack`], for a packet of ours. Most are not deflated, and need no second parse.
#[inline]
pub fn unpack_own(
    content: &[u8],
    take: &mut impl FnMut(&[u8]) -> Result<Result<(), Malformed>>,
) -> Result<Result<(), Malformed>> {
    match is_deflated(content) {
        true => unpack(content, take),
        false => take(content),
    }
}

/// Whether it is a deflated packet of ours, which has that field first.
#[inline]
pub fn is_deflated(mut content: &[u8]) -> bool {
    wire::take_varint(&mut content) == Ok(u64::from(packet::DEFLATED << 3 | wire::LENGTH))
}

#[inline(never)]
fn inflate(
    deflated: &[u8],
    take: &mut impl FnMut(&[u8]) -> Result<Result<(), Malformed>>,
) -> Result<Result<(), Malformed>> {
    let mut bytes = Vec::new();
    let inflated = ZlibDecoder::new(deflated)
        .take(MAX_PACKET_BYTES)
        .read_to_end(&mut bytes);
    if inflated.is_err() {
        return Ok(Err("its compressed content is damaged"));
    }
    let mut rest = &bytes[..];
    while let Ok(Some((packet, length))) = split_packet(rest) {
        if let damaged @ Err(_) = take(packet)? {
            return Ok(damaged);
        }
        rest = &rest[length..];
    }
    Ok(rest
        .is_empty()
        .then_some(())
        .ok_or("its content is damaged, or past the limit of 128 MiB"))
}

pub fn describe(offset: u64, cause: &str) -> String {
    format!("the protobuf packet at byte {offset}: {cause}")
}
