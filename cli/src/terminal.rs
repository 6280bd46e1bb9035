//! What the commands print: results on stdout, notes and progress on stderr.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
pub use ringtrace::__private::counted;
use ringtrace_trace::console::{self, Advance, Console};

/// Work that ends sooner shows no bar.
const QUIET_FOR: Duration = Duration::from_millis(300);

/// Interrupts that are closer together than this are one: `timeout` sends its signal twice.
const ECHO: Duration = Duration::from_millis(50);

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

/// A number, from five digits on in groups of three.
pub fn grouped(number: u64) -> String {
    let mut text = number.to_string();
    if text.len() > 4 {
        for at in (1..text.len() - 2).rev().step_by(3) {
            text.insert(at, ',');
        }
    }
    text
}

/// A count that may be long, and its noun.
pub fn many(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        grouped(count),
        if count == 1 { "" } else { "s" }
    )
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

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// From now on Ctrl-C makes reading and writing fail, so that an unfinished file is removed.
pub fn catch_interrupt() {
    let mut previous = None::<Instant>;
    // Relaxed: the flag stands alone. A second Ctrl-C does not wait.
    let _ = ctrlc::try_set_handler(move || {
        let is_echo = (previous.replace(Instant::now())).is_some_and(|it| it.elapsed() < ECHO);
        if !is_echo && INTERRUPTED.swap(true, Ordering::Relaxed) {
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

/// Has the reader's notes and progress go to stderr.
pub fn connect() {
    console::set(Console { say, progress });
}

/// A progress bar, if stderr is a terminal. It is wiped when dropped. Only bytes come without a total.
fn progress(label: &str, total: Option<u64>) -> Advance {
    let template = total.map_or("{bytes} {wide_msg}", |_| "[{bar:24}] {percent}% {wide_msg}");
    let style = ProgressStyle::with_template(template).expect("a valid template");
    let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden())
        .with_style(style.progress_chars("=> "))
        .with_message(harmless(label))
        .with_finish(ProgressFinish::AndClear);
    let show = std::sync::Once::new();
    Box::new(move |amount| {
        if bar.elapsed() > QUIET_FOR {
            show.call_once(|| bar.set_draw_target(ProgressDrawTarget::stderr()));
        }
        bar.inc(amount);
        check_interrupt()
    })
}

#[test]
fn long_numbers_are_grouped() {
    let numbers = [0, 9999, 10_000, 123_456, 1_234_567];
    assert_eq!(
        numbers.map(grouped),
        ["0", "9999", "10,000", "123,456", "1,234,567"]
    );
}
