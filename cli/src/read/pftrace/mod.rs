//! What the writer's protobuf encoder wrote, back to Chrome JSON.

mod args;
mod state;
#[cfg(test)]
mod tests;
mod wire;

use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use self::state::State;
use ringtrace_writer::pftrace::schema::{PACKET, private};
use ringtrace_writer::{Buffer, json};

/// The longest packet that is read.
const MAX_PACKET_BYTES: u64 = 128 << 20;

/// How much text is made at once.
const TEXT_BYTES: usize = 64 << 10;

const FOREIGN: &str = "it is a Perfetto protobuf trace that ringtrace did not write (byte 0 starts \
    no ringtrace signature); convert it with Perfetto's `traceconv json` first";

/// Reads a protobuf trace as the text of a JSON one.
///
/// A cut or damaged file gives every event before that place, and then an error of the kind
/// [`ErrorKind::UnexpectedEof`] or [`ErrorKind::InvalidData`].
pub struct Decoder<R> {
    source: BufReader<R>,
    /// Where the last packet that was read starts, and where the next one does.
    offsets: (u64, u64),
    packet: Vec<u8>,
    state: State,
    text: Buffer,
    handed_out: usize,
    /// How the file ended, once it has.
    ending: Option<io::Result<()>>,
}

impl<R: Read> Decoder<R> {
    /// Fails unless `source` starts as our files do.
    pub fn new(source: R) -> io::Result<Self> {
        let mut decoder = Self {
            source: BufReader::with_capacity(TEXT_BYTES, source),
            offsets: (0, 0),
            packet: Vec::new(),
            state: State::default(),
            text: Buffer::default(),
            handed_out: 0,
            ending: None,
        };
        decoder.next_packet()?;
        match wire::pick(&decoder.packet, [private::FORMAT]) {
            Ok([Some(format)]) if format.bytes == private::SIGNATURE => {}
            Ok([Some(_)]) => return Err(io::Error::other("a newer version of ringtrace wrote it")),
            _ => return Err(io::Error::other(FOREIGN)),
        }
        decoder.text.put(b"[");
        Ok(decoder)
    }

    /// Returns false at the end of the file.
    fn next_packet(&mut self) -> io::Result<bool> {
        if self.source.fill_buf()?.is_empty() {
            return Ok(false);
        }
        self.offsets.0 = self.offsets.1;
        if self.varint()? != u64::from(PACKET << 3 | wire::LENGTH) {
            return Err(self.error(ErrorKind::InvalidData, "it has another tag"));
        }
        let length = self.varint()?;
        if length > MAX_PACKET_BYTES {
            return Err(self.error(ErrorKind::InvalidData, "it is past the limit of 128 MiB"));
        }
        self.packet.clear();
        if let Some(whole) = self.source.buffer().get(..length as usize) {
            self.packet.extend_from_slice(whole);
            self.source.consume(length as usize);
        } else if (&mut self.source)
            .take(length)
            .read_to_end(&mut self.packet)?
            < length as usize
        {
            return Err(self.error(ErrorKind::UnexpectedEof, "it is cut short"));
        }
        self.offsets.1 += length;
        Ok(true)
    }

    fn varint(&mut self) -> io::Result<u64> {
        let mut bytes = [0; 10];
        for byte in &mut bytes {
            let Some(&next) = self.source.fill_buf()?.first() else {
                return Err(self.error(ErrorKind::UnexpectedEof, "it is cut short"));
            };
            self.source.consume(1);
            (*byte, self.offsets.1) = (next, self.offsets.1 + 1);
            if next < 0x80 {
                break;
            }
        }
        wire::take_varint(&mut &bytes[..])
            .map_err(|cause| self.error(ErrorKind::InvalidData, cause))
    }

    fn error(&self, kind: ErrorKind, cause: &str) -> io::Error {
        io::Error::new(
            kind,
            format!("the protobuf packet at byte {}: {cause}", self.offsets.0),
        )
    }

    /// Makes more text. Returns false at the end of the file.
    fn decode(&mut self) -> io::Result<bool> {
        while self.text.len() < TEXT_BYTES {
            if !self.next_packet()? {
                return Ok(false);
            }
            let decoded = self.state.packet(&self.packet, &mut self.text);
            decoded.map_err(|cause| self.error(ErrorKind::InvalidData, cause))?;
        }
        Ok(true)
    }
}

impl<R: Read> Read for Decoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.handed_out == self.text.len() && self.ending.is_none() {
            self.text.truncate(0);
            self.handed_out = 0;
            let outcome = self.decode();
            if !matches!(outcome, Ok(true)) {
                self.state.finish(&mut self.text);
                if outcome.is_ok() {
                    self.text.put(json::FOOTER);
                }
                self.ending = Some(outcome.map(drop));
            }
        }
        let count = (&self.text[self.handed_out..]).read(buffer)?;
        self.handed_out += count;
        match &mut self.ending {
            Some(ending) if count == 0 && !buffer.is_empty() => {
                std::mem::replace(ending, Ok(())).map(|()| 0)
            }
            _ => Ok(count),
        }
    }
}
