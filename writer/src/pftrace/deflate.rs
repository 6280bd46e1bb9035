//! Packets inside one deflated packet, which Perfetto unpacks as it loads.

use flate2::{Compress, Compression, FlushCompress, Status};

use super::schema::{PACKET, packet};
use super::wire;
use crate::Buffer;

/// Compresses one write after another. Each stands alone, so a cut file loads up to its last whole one.
#[derive(Debug)]
pub struct Deflater {
    zlib: Compress,
    deflated: Vec<u8>,
}

impl Default for Deflater {
    fn default() -> Self {
        Self {
            zlib: Compress::new(Compression::fast(), true),
            deflated: Vec::new(),
        }
    }
}

impl Deflater {
    /// Replaces the packets from `start` on with one that holds them, unless that saves nothing.
    pub fn pack(&mut self, bytes: &mut Buffer, start: usize) {
        /// More than the tags and the lengths around it.
        const FRAME: usize = 16;
        let plain = &bytes[start..];
        if plain.len() <= 4 * FRAME {
            return;
        }
        self.zlib.reset();
        self.deflated.clear();
        self.deflated.reserve(plain.len());
        let status = self
            .zlib
            .compress_vec(plain, &mut self.deflated, FlushCompress::Finish);
        if matches!(status, Ok(Status::StreamEnd)) && self.deflated.len() + FRAME < plain.len() {
            bytes.truncate(start);
            wire::message(bytes, PACKET, |out| {
                wire::bytes(out, packet::DEFLATED, &self.deflated)
            });
        }
    }
}
