//! A file that was truncated under a writer which went on at its old offset, as the first release did.
//!
//! It holds NUL bytes up to that offset, and then the rest of a trace: the text from the comma before
//! an event, or whole protobuf packets. This gives that rest a beginning, so it reads like any other.

use std::cell::Cell;
use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::rc::Rc;

use ringtrace_writer::{Buffer, pftrace};

use super::encoding::Bytes;
use super::flaws::{Flaw, Flaws};
use crate::terminal::counted;

/// Whether `head` has more NULs than any text starts with, and no more than any trace's header fills.
pub fn starts(head: &[u8]) -> bool {
    head.starts_with(&[0; 8])
}

/// The NUL bytes at the start of a file.
#[derive(Debug)]
pub struct Hole {
    length: u64,
    /// The protobuf events so far that cannot be read without what was there.
    orphans: Rc<Cell<u64>>,
}

impl Hole {
    /// Also returns what follows the hole.
    pub fn skip(bytes: Bytes<'_>) -> io::Result<(Self, Bytes<'_>)> {
        let (mut bytes, mut length) = (BufReader::with_capacity(1 << 16, bytes), 0);
        loop {
            let chunk = bytes.fill_buf()?;
            if chunk.is_empty() {
                return Err(io::Error::other(format!(
                    "it holds only {length} NUL bytes; if logrotate emptied it, the events are in the copy"
                )));
            }
            let count = chunk.iter().take_while(|byte| **byte == 0).count();
            if count == 0 {
                let orphans = Rc::default();
                return Ok((Self { length, orphans }, Box::new(bytes)));
            }
            bytes.consume(count);
            length += count as u64;
        }
    }

    /// Whole JSON with the file's offsets, from `rest`, which starts with `head`.
    pub fn before_json<'a>(&self, head: &[u8], mut rest: Bytes<'a>) -> io::Result<Bytes<'a>> {
        let opening: &[u8] = match head.trim_ascii_start() {
            [b'[' | b'{', ..] => b" ",
            _ if head.starts_with(b",") => {
                rest.read_exact(&mut [0])?;
                b" ["
            }
            _ => b"[",
        };
        let blanks = io::repeat(b' ').take(self.length - 1);
        Ok(Box::new(blanks.chain(opening).chain(rest)))
    }

    /// A whole protobuf trace, from those packets of `rest` that need nothing that is lost.
    pub fn before_packets<'a>(&self, rest: Bytes<'a>) -> Bytes<'a> {
        let mut signature = Buffer::default();
        pftrace::Encoder::new(0).start(&mut signature);
        Box::new(Packets {
            source: BufReader::new(rest),
            packet: Cursor::new(signature.to_vec()),
            sequences: HashSet::from([STATELESS]),
            tracks: HashSet::new(),
            orphans: Rc::clone(&self.orphans),
        })
    }

    /// Says what was skipped, once the file has been read.
    pub fn add_to(&self, flaws: &mut Flaws) {
        flaws.add(Flaw::Hole, || format!("{} NUL bytes skipped", self.length));
        if self.orphans.get() > 0 {
            flaws.add(Flaw::Orphans, || counted(self.orphans.get(), "event"));
        }
    }
}

// Numbers of the format, which `ringtrace_writer::pftrace` describes.
const STATELESS: u64 = 1;
const SEQUENCE: u64 = 10;
const EVENT: u64 = 11;
const DEFAULTS: u64 = 59;
const TRACK: u64 = 60;
const JSON: u64 = 2041;
const TRACK_ID: u64 = 1;
const EVENT_TYPE: u64 = 9;
const EVENT_TRACK: u64 = 11;
const END: u64 = 2;

/// Leaves out the events of sequences and tracks that began in the hole. What is cut or damaged is
/// passed on, for the decoder to report.
struct Packets<'a> {
    source: BufReader<Bytes<'a>>,
    packet: Cursor<Vec<u8>>,
    sequences: HashSet<u64>,
    tracks: HashSet<u64>,
    orphans: Rc<Cell<u64>>,
}

impl Packets<'_> {
    /// The next packet with its tag and length, or as much of it as there is.
    fn next(&mut self) -> io::Result<Vec<u8>> {
        const LONGEST: u64 = 128 << 20;
        let mut packet = Vec::new();
        for byte in (&mut self.source).bytes().take(11) {
            packet.push(byte?);
            if let Some(length) = varint(&mut &packet[1..]) {
                (&mut self.source)
                    .take(length.min(LONGEST))
                    .read_to_end(&mut packet)?;
                break;
            }
        }
        Ok(packet)
    }

    fn keeps(&mut self, packet: &[u8]) -> bool {
        let Some((_, packet)) = field(packet, 1) else {
            return true;
        };
        let number = |message, number| field(message, number).map(|(value, _)| value);
        let sequence = number(packet, SEQUENCE).unwrap_or(STATELESS);
        if field(packet, DEFAULTS).is_some() {
            self.sequences.insert(sequence);
        } else if let Some((_, track)) = field(packet, TRACK) {
            self.tracks.extend(number(track, TRACK_ID));
        } else if let (Some((_, event)), None) = (field(packet, EVENT), field(packet, JSON)) {
            let has_track = number(event, EVENT_TRACK).is_none_or(|id| self.tracks.contains(&id));
            if !has_track || !self.sequences.contains(&sequence) {
                let is_end = number(event, EVENT_TYPE) == Some(END);
                self.orphans.update(|count| count + u64::from(!is_end));
                return false;
            }
        }
        true
    }
}

impl Read for Packets<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.packet.fill_buf()?.is_empty() {
            let packet = self.next()?;
            if packet.is_empty() {
                break;
            }
            if self.keeps(&packet) {
                self.packet = Cursor::new(packet);
            }
        }
        self.packet.read(buffer)
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().position(|byte| *byte < 0x80)?;
    let digits = bytes.split_off(..=last)?.iter().rev();
    Some(digits.fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

/// A message's first field with this number: its value or length, and its bytes.
fn field(mut message: &[u8], number: u64) -> Option<(u64, &[u8])> {
    loop {
        let tag = varint(&mut message)?;
        let (value, length) = match tag & 7 {
            0 => (varint(&mut message)?, 0),
            1 => (0, 8),
            2 => varint(&mut message).map(|length| (length, length))?,
            _ => return None,
        };
        let bytes = message.split_off(..usize::try_from(length).ok()?)?;
        if tag >> 3 == number {
            return Some((value, bytes));
        }
    }
}
