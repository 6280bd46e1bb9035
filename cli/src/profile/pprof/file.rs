//! Writes, recognises and reads the file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use prost::Message;
use ringtrace_writer::{Access, WholeFile};

use super::decode::{MAX_BYTES, decode, starts_like_pprof};
use super::encode::encode;
use crate::profile::data::Recording;

/// Saves the recording, whole or not at all. Folders are created.
pub fn save(recording: &Recording, path: &Path) -> Result<()> {
    let bytes = encode(recording).encode_to_vec();
    let mut file = WholeFile::create(path, Access::default())?;
    // `WholeFile` compresses a file with such a name itself.
    if path
        .extension()
        .is_some_and(|it| it.eq_ignore_ascii_case("gz"))
    {
        file.write_all(&bytes)?;
    } else {
        let mut gzip = GzEncoder::new(&mut file, Compression::default());
        gzip.write_all(&bytes)?;
        gzip.finish()?;
    }
    Ok(file.commit()?)
}

/// Whether the file, or standard input for `-`, holds pprof. Nothing is taken from the input. Where its
/// content cannot tell, as in a named pipe or an empty file, its name does.
pub fn is_profile(path: &Path) -> bool {
    let mut head = Vec::new();
    if path == "-" || path.is_file() {
        // What was unpacked before an error is enough. The reading that follows reports the error.
        let _ = open(path).and_then(|mut source| {
            // Standard input keeps its buffer for the next reader.
            unpacked(source.fill_buf()?)?
                .take(64)
                .read_to_end(&mut head)
        });
    }
    if head.len() < 8 {
        return path.extension().is_some_and(|it| it == "pprof");
    }
    starts_like_pprof(&head)
}

/// Reads a file, or standard input for `-`, gzipped or not.
pub fn load(path: &Path) -> Result<Recording> {
    let name = ringtrace_trace::Input::name_of(path);
    let source = open(path).with_context(|| format!("cannot open {name}"))?;
    read(source).with_context(|| format!("cannot read {name}"))
}

pub(super) fn read(source: impl BufRead) -> Result<Recording> {
    let mut bytes = Vec::new();
    let outcome = unpacked(source)?
        .take(MAX_BYTES as u64 + 1)
        .read_to_end(&mut bytes);
    match outcome {
        Err(error) if error.raw_os_error().is_some() => return Err(error.into()),
        outcome => outcome.context("it is damaged or cut short")?,
    };
    ensure!(!bytes.is_empty(), "it is empty");
    ensure!(
        bytes.len() <= MAX_BYTES,
        "it unpacks to more than {} MiB, which is the limit",
        MAX_BYTES >> 20
    );
    decode(&bytes)
}

fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    Ok(if path == "-" {
        Box::new(io::stdin().lock())
    } else {
        Box::new(BufReader::new(File::open(path)?))
    })
}

fn unpacked<'a>(mut source: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    // No protobuf message starts with the first byte of gzip's signature.
    Ok(if source.fill_buf()?.starts_with(b"\x1f") {
        Box::new(MultiGzDecoder::new(source))
    } else {
        Box::new(source)
    })
}
