//! Tells from a file's first bytes how it was saved, and unpacks it to UTF-8 JSON or to protobuf.

use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::buffered::Buffered;

/// How a file was saved.
#[derive(Clone, Debug, Default)]
pub struct Encoding {
    pub gzip: bool,
    pub protobuf: bool,
    /// That of its byte order mark.
    pub text: Option<&'static encoding_rs::Encoding>,
    /// How many NUL bytes it starts with. The first release went on writing at its old offset
    /// after a truncation, which leaves those and then the rest of a trace.
    pub leading_nuls: u64,
}

/// Formats that a trace may come in and that are not read, by their first bytes.
const UNSUPPORTED: [(&[u8], &str); 6] = [
    (b"PK\x03\x04", "a zip archive; unpack it first"),
    (b"\x28\xb5\x2f\xfd", "zstd; decompress it first"),
    (b"\xfd7zXZ", "xz; decompress it first"),
    (b"BZh", "bzip2; decompress it first"),
    (b"\x1f\x8b", "gzip within gzip; decompress it first"),
    (b"\xff\xfe\0\0", "UTF-32; save it as UTF-8"),
];

/// The JSON text or the protobuf packets in `bytes`.
pub fn decode<'a>(bytes: impl Read + 'a, is_live: bool) -> io::Result<(Buffered<'a>, Encoding)> {
    let (mut bytes, mut encoding) = (Buffered::new(bytes, is_live), Encoding::default());
    if bytes.head()?.starts_with(b"\x1f\x8b") {
        encoding.gzip = true;
        bytes = Buffered::new(MultiGzDecoder::new(bytes), is_live);
    }
    while let count @ 1.. = bytes.head()?.iter().take_while(|byte| **byte == 0).count() {
        encoding.leading_nuls += count as u64;
        bytes.advance(count);
    }
    let (head, nuls) = (bytes.head()?, encoding.leading_nuls);
    if head.is_empty() && nuls > 0 {
        return Err(io::Error::other(format!(
            "it holds only {nuls} NUL bytes; if logrotate emptied it, the events are in the copy"
        )));
    }
    if let Some((_, what)) = UNSUPPORTED.iter().find(|it| head.starts_with(it.0)) {
        return Err(io::Error::other(format!("byte 0 starts {what}")));
    }
    // A packet's tag is also a line feed. Control characters tell it from JSON after a blank line.
    let has_control = head.iter().take(128).any(|it| matches!(it, 1..9 | 14..32));
    encoding.protobuf = head.starts_with(b"\n") && has_control;
    encoding.text = encoding_rs::Encoding::for_bom(head).map(|(text, _)| text);
    bytes.start_is_lost = nuls > 0;
    if encoding.text.is_some() {
        let mut decoder = DecodeReaderBytesBuilder::new();
        bytes = Buffered::new(decoder.strip_bom(true).build(bytes), is_live);
    }
    Ok((bytes, encoding))
}
