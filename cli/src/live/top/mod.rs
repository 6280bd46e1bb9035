//! `ringtrace top`. One thread reads the `source` into the `stats`. Each second those become a `view`, which is
//! printed, or drawn on the `screen`.

mod open;
mod places;
mod screen;
mod source;
mod stats;
mod view;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use ringtrace_core::os::lock;

use self::source::Source;
use self::stats::Stats;
use self::view::{Order, Sort, View};
use super::connection;
use crate::terminal::say;

const REFRESH: Duration = Duration::from_secs(1);
/// How soon a key, a signal or the program's end is noticed.
const POLL: Duration = Duration::from_millis(50);

/// Watch a running program's spans, counters, stuck work and heap. With no PID, list the programs that listen
#[derive(clap::Args)]
#[command(after_help = "\
On a terminal: s sorts, / filters, space pauses, q quits. A pipe gets a table each second.

Examples:
  ringtrace top 4711
  ringtrace top trace.json --sort p99
  ringtrace top 4711 -n 3 | tail -20")]
pub struct Args {
    /// The process id of a program that listens, or a trace file that is being written
    #[arg(value_name = "PID|FILE")]
    target: Option<PathBuf>,
    /// The column to sort by
    #[arg(long, value_enum, default_value_t)]
    sort: Sort,
    /// Only names that hold this text
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    filter: String,
    /// Stop after this many refreshes
    #[arg(short = 'n', long, value_name = "N")]
    iterations: Option<u64>,
}

/// The views of a program, one after another.
struct Feed {
    title: String,
    stats: Arc<Mutex<Stats>>,
    reader: JoinHandle<Result<()>>,
    last_view: Instant,
    left: u64,
}

impl Feed {
    fn is_over(&self) -> bool {
        self.left == 0
    }

    /// The next view, if it is time. The last comes as soon as the program has ended.
    fn next(&mut self) -> Option<View> {
        let has_ended = self.reader.is_finished();
        (has_ended || self.last_view.elapsed() >= REFRESH).then(|| {
            self.left = if has_ended { 0 } else { self.left - 1 };
            let now = Instant::now();
            lock(&self.stats).view(
                &self.title,
                now - std::mem::replace(&mut self.last_view, now),
            )
        })
    }
}

pub fn run(args: &Args) -> Result<()> {
    let Some(target) = &args.target else {
        return connection::list();
    };
    let (stats, (opened, is_opened)) = (
        Arc::<Mutex<Stats>>::default(),
        crossbeam_channel::bounded(1),
    );
    let (shared, target) = (Arc::clone(&stats), target.clone());
    let reader = ringtrace_trace::thread().spawn(move || {
        let (source, title) = Source::open(&target, &shared)?;
        let _ = opened.send(title);
        source.read_all(&shared)
    })?;
    let Ok(title) = is_opened.recv() else {
        return ringtrace_trace::unwind(reader.join());
    };
    let mut feed = Feed {
        title,
        stats,
        reader,
        last_view: Instant::now(),
        left: args.iterations.unwrap_or(u64::MAX),
    };
    let order = Order {
        sort: args.sort,
        filter: args.filter.clone(),
    };
    if io::stdout().is_terminal() && io::stdin().is_terminal() {
        screen::show(&mut feed, order)?;
    } else {
        while !feed.is_over() {
            match feed.next() {
                Some(view) => writeln!(io::stdout(), "{}", view.text(&order))?,
                None => thread::sleep(POLL),
            }
        }
    }
    if feed.reader.is_finished() {
        ringtrace_trace::unwind(feed.reader.join())?;
        say(&format!("{} has ended", feed.title));
    }
    Ok(())
}
