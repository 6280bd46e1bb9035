//! A trace that the user has named: opening it, unpacking it, and handing it to its format's reader.

mod buffered;
pub(crate) mod encoding;
pub mod follow;
mod live;
mod segments;

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

pub(crate) use self::buffered::Buffered;
use self::encoding::Encoding;
use self::live::{StableReader, is_being_written};
pub use self::segments::{segment, segments_after};
use crate::console::{Progress, Watched, say};
use crate::{Flaw, Flaws, Members, Visitor, json, pftrace};

/// What reading a file showed, apart from its content.
pub struct Findings {
    pub flaws: Flaws,
    pub encoding: Encoding,
}

/// A file, or standard input for `-`. It is opened for each reading, and never for writing.
pub struct Input {
    /// What messages call it.
    pub name: String,
    pub path: PathBuf,
    /// A private copy, and whether a stream was writing the original.
    copy: Option<(File, bool)>,
}

/// The bytes, their length unless they come from a pipe, and whether a stream is still writing them.
type Opened = (Box<dyn Read>, Option<u64>, bool);

impl Input {
    /// An input that will be read once.
    pub fn once(path: &Path) -> Self {
        let (name, path, copy) = (Self::name_of(path), path.to_owned(), None);
        if ringtrace_writer::black_box_path(&path).exists() {
            say(&format!(
                "{name} has a black box: if its program has ended, `ringtrace recover` adds the last events"
            ));
        }
        Self { name, path, copy }
    }

    /// What messages call a path.
    pub fn name_of(path: &Path) -> String {
        match path == "-" {
            true => "standard input".into(),
            false => path.display().to_string(),
        }
    }

    /// A temporary file, which messages call `name`.
    pub fn of_file(name: &str, file: File) -> Self {
        let (name, path, copy) = (name.to_owned(), PathBuf::new(), Some((file, false)));
        Self { name, path, copy }
    }

    /// Inputs that read the same every time: a pipe or a live file is copied first.
    pub fn repeatable(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let dashes = paths.iter().filter(|path| *path == "-").count();
        ensure!(
            dashes < 2,
            "standard input can be read only once, but `-` is given twice"
        );
        let repeatable = |path: &PathBuf| {
            let mut input = Self::once(path);
            let (mut bytes, length, is_live) = input.open()?;
            if length.is_none() || is_live {
                let folder = std::env::temp_dir();
                let failure = || format!("cannot copy {} to {}", input.name, folder.display());
                let mut copy = tempfile::tempfile().with_context(failure)?;
                io::copy(&mut bytes, &mut copy).with_context(failure)?;
                input.copy = Some((copy, is_live));
            }
            Ok(input)
        };
        paths.iter().map(repeatable).collect()
    }

    /// Whether a stream is still writing it.
    pub fn is_live(&self) -> Result<bool> {
        Ok(self.open()?.2)
    }

    /// Shows `visitor` the whole trace. `doing` labels the progress.
    pub fn read(&self, doing: &str, visitor: &mut impl Visitor) -> Result<Findings> {
        let (bytes, encoding) = self.decode(doing)?;
        let (is_live, nuls) = (bytes.is_live, encoding.leading_nuls);
        let mut flaws = match encoding.protobuf {
            true => pftrace::read(&self.name, bytes, visitor)?,
            false => json::read::read(&self.name, bytes, visitor)?,
        };
        if nuls > 0 {
            flaws.add(Flaw::LeadingNuls, || format!("{nuls} NUL bytes skipped"));
        }
        match encoding.text {
            Some(text) if text == encoding_rs::UTF_8 => flaws.at(Flaw::ByteOrderMark, 0),
            Some(_) => flaws.add(Flaw::Utf16, String::new),
            None => {}
        }
        if is_live {
            flaws.excuse_live_end();
        }
        Ok(Findings { flaws, encoding })
    }

    /// The keys beside its events. They may come last, so a JSON object is read whole for them.
    pub fn members(&self) -> Result<Members> {
        let (mut members, (mut bytes, encoding)) = (Members::default(), self.decode("opening")?);
        if !encoding.protobuf && !bytes.head()?.trim_ascii_start().starts_with(b"[") {
            self.read("surveying", &mut members)?;
        }
        Ok(members)
    }

    fn decode(&self, doing: &str) -> Result<(Buffered<'static>, Encoding)> {
        let (bytes, length, is_live) = self.open()?;
        let progress = Progress::new(&format!("{doing} {}", self.name), length);
        let decoded = encoding::decode(Watched(bytes, progress), is_live);
        decoded.with_context(|| format!("cannot read {}", self.name))
    }

    fn open(&self) -> Result<Opened> {
        if self.path.is_dir() {
            bail!("{} is a folder, not a trace", self.name);
        }
        (self.try_open()).with_context(|| format!("cannot open {}", self.name))
    }

    fn try_open(&self) -> io::Result<Opened> {
        if let Some((copy, is_live)) = &self.copy {
            let mut file = copy.try_clone()?;
            file.rewind()?;
            return Ok((Box::new(file), Some(copy.metadata()?.len()), *is_live));
        }
        if self.path == Path::new("-") {
            return Ok((Box::new(io::stdin().lock()), None, false));
        }
        let file = File::open(&self.path)?;
        let (about, is_live) = (file.metadata()?, is_being_written(&file, &self.path));
        if !about.is_file() {
            return Ok((Box::new(file), None, false));
        }
        // Stop at the present length: a writer can be faster than this reader.
        let (length, is_live) = (about.len(), is_live?);
        let bytes: Box<dyn Read> = match is_live {
            true => Box::new(StableReader::at(file, 0).take(length)),
            false => Box::new(file.take(length)),
        };
        Ok((bytes, Some(length), is_live))
    }
}
