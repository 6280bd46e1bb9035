//! A trace named on the command line.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::encoding::{self, Encoding};
use super::event::Visitor;
use super::flaws::{Flaw, Flaws};
use super::live::{StableReader, is_being_written};
use super::packed::Packed;
use super::{json_trace, pftrace};
use crate::terminal::{Progress, say};

/// What reading a file showed, apart from its content.
#[derive(Clone)]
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
    /// What is read in its place.
    pub(super) packed: Option<Packed>,
}

struct Opened {
    bytes: Box<dyn Read>,
    /// `None` for a pipe.
    length: Option<u64>,
    live: bool,
}

impl Opened {
    fn new(bytes: impl Read + 'static, length: Option<u64>, live: bool) -> Self {
        let bytes = Box::new(bytes);
        Self {
            bytes,
            length,
            live,
        }
    }
}

impl Input {
    /// An input that will be read once.
    pub fn once(path: &Path) -> Self {
        let name = if path == "-" {
            "standard input".into()
        } else {
            path.display().to_string()
        };
        if ringtrace_writer::black_box_path(path).exists() {
            say(&format!(
                "{name} has a black box: if its program has ended, `ringtrace recover` adds the last events"
            ));
        }
        Self {
            name,
            path: path.to_owned(),
            copy: None,
            packed: None,
        }
    }

    /// The inputs that `new` makes of `paths`.
    pub fn all(paths: &[PathBuf], new: fn(&Path) -> Result<Self>) -> Result<Vec<Self>> {
        if paths.iter().filter(|path| *path == "-").count() > 1 {
            bail!("standard input can be read only once, but `-` is given twice");
        }
        paths.iter().map(|path| new(path)).collect()
    }

    /// A temporary file, which messages call `name`.
    pub fn of_file(name: &str, file: File) -> Self {
        Self {
            name: name.to_owned(),
            path: PathBuf::new(),
            copy: Some((file, false)),
            packed: None,
        }
    }

    /// An input that reads the same every time: a pipe or a live file is copied first.
    pub fn repeatable(path: &Path) -> Result<Self> {
        let mut input = Self::once(path);
        let mut opened = input.open()?;
        if opened.length.is_none() || opened.live {
            let copied = tempfile::tempfile().and_then(|mut copy| {
                io::copy(&mut opened.bytes, &mut copy)?;
                Ok((copy, opened.live))
            });
            let folder = std::env::temp_dir();
            let failure = || format!("cannot copy {} to {}", input.name, folder.display());
            input.copy = Some(copied.with_context(failure)?);
        }
        Ok(input)
    }

    /// Shows `visitor` the whole trace. `doing` labels the progress bar.
    pub fn read(&self, doing: &str, visitor: &mut impl Visitor) -> Result<Findings> {
        if let Some(packed) = &self.packed {
            return packed.read(visitor);
        }
        let opened = self.open()?;
        let progress = Progress::bytes(format!("{doing} {}", self.name), opened.length);
        self.parse(opened, &progress, visitor)
    }

    /// The same, as a part of a longer task.
    pub(super) fn read_within(
        &self,
        progress: &Progress,
        visitor: &mut impl Visitor,
    ) -> Result<Findings> {
        self.parse(self.open()?, progress, visitor)
    }

    /// Whether a stream is still writing it.
    pub fn is_live(&self) -> Result<bool> {
        Ok(self.open()?.live)
    }

    fn parse(
        &self,
        opened: Opened,
        progress: &Progress,
        visitor: &mut impl Visitor,
    ) -> Result<Findings> {
        let live = opened.live;
        let (mut bytes, encoding) = encoding::decode(Box::new(progress.watch(opened.bytes)))
            .with_context(|| format!("cannot read {}", self.name))?;
        let nuls = encoding.leading_nuls;
        let mut flaws = if encoding.protobuf {
            pftrace::read(&self.name, &mut bytes, nuls, live, visitor)?
        } else {
            json_trace::read(&self.name, &mut bytes, live, visitor)?
        };
        if nuls > 0 {
            flaws.add(Flaw::LeadingNuls, || format!("{nuls} NUL bytes skipped"));
        }
        if encoding.utf16 {
            flaws.add(Flaw::Utf16, String::new);
        }
        if live {
            flaws.excuse_live_end();
        }
        Ok(Findings { flaws, encoding })
    }

    /// Whether the text may be an object, with keys beside the events.
    pub fn is_object(&self) -> Result<bool> {
        let text = match encoding::decode(self.open()?.bytes) {
            Ok((_, encoding)) if encoding.protobuf => return Ok(false),
            Ok((text, _)) => BufReader::new(text),
            // The reading that follows reports the error.
            Err(_) => return Ok(true),
        };
        let mut bytes = text
            .bytes()
            .map_while(Result::ok)
            .skip_while(u8::is_ascii_whitespace)
            .take(1024);
        Ok(bytes.find(|byte| matches!(byte, b'[' | b'{')) != Some(b'['))
    }

    fn open(&self) -> Result<Opened> {
        if self.path.is_dir() {
            bail!("{} is a folder, not a trace", self.name);
        }
        self.try_open()
            .with_context(|| format!("cannot open {}", self.name))
    }

    fn try_open(&self) -> io::Result<Opened> {
        if let Some((copy, live)) = &self.copy {
            let mut file = copy.try_clone()?;
            file.rewind()?;
            let length = Some(file.metadata()?.len());
            return Ok(Opened::new(file, length, *live));
        }
        if self.path == Path::new("-") {
            return Ok(Opened::new(io::stdin().lock(), None, false));
        }
        let file = File::open(&self.path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Ok(Opened::new(file, None, false));
        }
        let live = is_being_written(&file, &self.path)?;
        // Stop at the present length: a writer can be faster than this reader.
        let bytes: Box<dyn Read> = if live {
            Box::new(StableReader::at(file, 0))
        } else {
            Box::new(file)
        };
        let length = metadata.len();
        Ok(Opened::new(bytes.take(length), Some(length), live))
    }
}
