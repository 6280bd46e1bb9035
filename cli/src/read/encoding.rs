//! Tells from a file's first bytes how it was saved, and unpacks it to UTF-8 JSON or to protobuf.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::read::MultiGzDecoder;

use super::window::is_bad_content;

/// How a file was saved.
#[derive(Clone, Debug, Default)]
pub struct Encoding {
    pub gzip: bool,
    pub utf16: bool,
    pub protobuf: bool,
    /// How many NUL bytes it starts with. The first release went on writing at its old offset
    /// after a truncation, which leaves those and then the rest of a trace.
    pub leading_nuls: u64,
}

type Bytes<'a> = Box<dyn Read + 'a>;

/// Formats that a trace may come in and that are not read, by their first bytes.
const UNSUPPORTED: [(&[u8], &str); 7] = [
    (b"PK\x03\x04", "a zip archive; unpack it first"),
    (b"\x28\xb5\x2f\xfd", "zstd; decompress it first"),
    (b"\xfd7zXZ", "xz; decompress it first"),
    (b"BZh", "bzip2; decompress it first"),
    (b"\x1f\x8b", "gzip within gzip; decompress it first"),
    (b"\xff\xfe\0\0", "UTF-32; save it as UTF-8"),
    (b"\0\0\xfe\xff", "UTF-32; save it as UTF-8"),
];

/// The JSON text or the protobuf packets in `bytes`.
pub fn decode(bytes: Bytes<'_>) -> io::Result<(Bytes<'_>, Encoding)> {
    let mut encoding = Encoding::default();
    let (mut head, mut bytes) = peek(bytes)?;
    if head.starts_with(b"\x1f\x8b") {
        encoding.gzip = true;
        (head, bytes) = peek(Box::new(MultiGzDecoder::new(bytes)))?;
    }
    // No text starts with so many, and every trace's header is longer.
    if head.starts_with(&[0; 8]) {
        (encoding.leading_nuls, bytes) = skip_nuls(bytes)?;
        (head, bytes) = peek(bytes)?;
        encoding.protobuf = is_protobuf(&head);
        if !encoding.protobuf {
            bytes = reopen_json(encoding.leading_nuls, &head, bytes)?;
        }
        return Ok((bytes, encoding));
    }
    if let Some((_, what)) = UNSUPPORTED
        .iter()
        .find(|(magic, _)| head.starts_with(magic))
    {
        return Err(io::Error::other(format!("byte 0 starts {what}")));
    }
    let unit: Option<fn([u8; 2]) -> u16> = match head[..] {
        [0xff, 0xfe, ..] | [1..0x80, 0, 1..0x80, 0, ..] => Some(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..0x80, 0, 1..0x80, ..] => Some(u16::from_be_bytes),
        _ => None,
    };
    if let Some(unit) = unit {
        encoding.utf16 = true;
        let (source, text) = (BufReader::new(bytes), Cursor::default());
        bytes = Box::new(Utf16 {
            source,
            unit,
            held: Vec::new(),
            text,
        });
    } else {
        encoding.protobuf = is_protobuf(&head);
    }
    Ok((bytes, encoding))
}

/// The number of NUL bytes at the start, and what follows them.
fn skip_nuls(bytes: Bytes<'_>) -> io::Result<(u64, Bytes<'_>)> {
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
            return Ok((length, Box::new(bytes)));
        }
        bytes.consume(count);
        length += count as u64;
    }
}

/// Gives `rest`, which starts with `head`, the opening bracket that it lost. Spaces stand for the
/// `nuls`, so that offsets stay those of the file.
fn reopen_json<'a>(nuls: u64, head: &[u8], mut rest: Bytes<'a>) -> io::Result<Bytes<'a>> {
    let opening: &[u8] = match head.trim_ascii_start() {
        [b'[' | b'{', ..] => b" ",
        _ if head.starts_with(b",") => {
            rest.read_exact(&mut [0])?;
            b" ["
        }
        _ => b"[",
    };
    Ok(Box::new(
        io::repeat(b' ').take(nuls - 1).chain(opening).chain(rest),
    ))
}

/// A Perfetto trace starts with the tag of a packet, which is also a line feed. Control
/// characters tell it from JSON after a blank line.
fn is_protobuf(head: &[u8]) -> bool {
    head.starts_with(b"\n") && head.iter().any(|byte| matches!(byte, 1..9 | 14..32))
}

/// The first bytes of a stream, and the whole stream again.
fn peek(mut bytes: Bytes<'_>) -> io::Result<(Vec<u8>, Bytes<'_>)> {
    let mut head = Vec::new();
    let rest: Bytes = match (&mut bytes).take(128).read_to_end(&mut head) {
        Ok(_) => bytes,
        Err(error) if is_bad_content(&error) => Box::new(Failing(Some(error))),
        Err(error) => return Err(error),
    };
    Ok((head.clone(), Box::new(Cursor::new(head).chain(rest))))
}

/// Raises an error again at the place where it was met.
struct Failing(Option<io::Error>);

impl Read for Failing {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}

/// UTF-16 as UTF-8. Half a character at the end belongs to a cut, and is left out.
struct Utf16<'a> {
    source: BufReader<Bytes<'a>>,
    unit: fn([u8; 2]) -> u16,
    /// Bytes of a character that is not yet whole.
    held: Vec<u8>,
    text: Cursor<String>,
}

impl Read for Utf16<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.text.fill_buf()?.is_empty() {
            let bytes = self.source.fill_buf()?;
            let count = bytes.len();
            if count == 0 {
                break;
            }
            self.held.extend_from_slice(bytes);
            self.source.consume(count);
            let mut pairs = self.held.as_chunks().0;
            if let [whole @ .., last] = pairs
                && (0xd800..0xdc00).contains(&(self.unit)(*last))
            {
                pairs = whole;
            }
            let chars = char::decode_utf16(pairs.iter().copied().map(self.unit));
            self.text = Cursor::new(chars.map(|c| c.unwrap_or('\u{fffd}')).collect());
            self.held.drain(..2 * pairs.len());
        }
        self.text.read(buffer)
    }
}
