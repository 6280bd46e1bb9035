//! What the commands print: results on stdout, notes and progress on stderr.

use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// Work that ends sooner shows no bar.
const QUIET_FOR: Duration = Duration::from_millis(300);

/// Whether a terminal would act on `c`: a control character, or one that reorders text.
fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with each character that a terminal would act on spelled out as in JSON. JSON text stays
/// valid and means the same.
pub fn harmless(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_active(c) {
            safe += &format!("\\u{:04x}", u32::from(c))
        } else {
            safe.push(c)
        }
    }
    safe
}

/// Writes a result to stdout. A reader that has gone, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    print_pieces(|out| out(text))
}

/// The same for a result that `write` gives piece by piece.
pub fn print_pieces(write: impl FnOnce(&mut dyn FnMut(&str))) -> Result<()> {
    let (mut out, mut written) = (io::BufWriter::new(io::stdout().lock()), Ok(()));
    write(&mut |text| {
        if written.is_ok() {
            written = out.write_all(text.as_bytes());
        }
    });
    match written.and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Writes a line to stderr, if there still is one.
pub fn say(line: &str) {
    let _ = writeln!(io::stderr(), "ringtrace: {}", harmless(line));
}

/// "1 span", "2 spans".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// From now on Ctrl-C makes reading and writing fail, so that an unfinished file is removed.
pub fn catch_interrupt() {
    // Relaxed: the flag stands alone. A second Ctrl-C does not wait.
    let _ = ctrlc::try_set_handler(|| {
        if INTERRUPTED.swap(true, Ordering::Relaxed) {
            std::process::exit(130);
        }
    });
}

/// Whether Ctrl-C has come since the last call. It then stops nothing else.
pub fn take_interrupt() -> bool {
    // Relaxed: as above.
    INTERRUPTED.swap(false, Ordering::Relaxed)
}

/// Fails after Ctrl-C.
pub fn check_interrupt() -> io::Result<()> {
    // Relaxed: as above.
    if INTERRUPTED.load(Ordering::Relaxed) {
        Err(io::Error::other("interrupted"))
    } else {
        Ok(())
    }
}

/// A progress bar on stderr, if that is a terminal. It is wiped when dropped.
pub struct Progress {
    bar: ProgressBar,
    shown: AtomicBool,
    steps: u64,
}

impl Progress {
    /// A bar for reading `length` bytes, or a count of them if the length is not known.
    pub fn bytes(label: String, length: Option<u64>) -> Self {
        let template = match length {
            Some(_) => "[{bar:24}] {bytes}/{total_bytes} {wide_msg}",
            None => "{bytes} {wide_msg}",
        };
        Self::new(&label, length, template)
    }

    /// A bar for `count` calls of [`Self::step`].
    pub fn steps(label: &str, count: u64) -> Self {
        Self::new(label, Some(count), "[{bar:24}] {percent}% {wide_msg}")
    }

    fn new(label: &str, length: Option<u64>, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("a valid template");
        let bar = ProgressBar::with_draw_target(length, ProgressDrawTarget::hidden())
            .with_style(style.progress_chars("=> "))
            .with_message(harmless(label))
            .with_finish(ProgressFinish::AndClear);
        Self {
            bar,
            shown: AtomicBool::new(false),
            steps: 0,
        }
    }

    #[inline]
    pub fn step(&mut self) {
        const STRIDE: u64 = 1 << 14;
        self.steps += 1;
        if self.steps.is_multiple_of(STRIDE) {
            self.advance(STRIDE);
        }
    }

    /// `source`, moving the bar as it is read.
    pub fn watch(&self, source: impl Read) -> impl Read {
        Watched(source, self)
    }

    fn advance(&self, by: u64) {
        if self.bar.elapsed() > QUIET_FOR && !self.shown.swap(true, Ordering::Relaxed) {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.inc(by);
    }
}

struct Watched<'a, R>(R, &'a Progress);

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        check_interrupt()?;
        self.0
            .read(buffer)
            .inspect(|count| self.1.advance(*count as u64))
    }
}
