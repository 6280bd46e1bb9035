//! Counts the words in a folder's files on a pool of threads, and streams a trace of it.
//!
//! `cargo run --release --example demo [FOLDER [TRACE]]`

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::{env, fs, io, thread};

use ringtrace::{Flow, Stream, counter, flow, instant, span};

const WORKERS: usize = 3;

type Counts = HashMap<String, u64>;

static WORDS: AtomicU64 = AtomicU64::new(0);

fn main() -> io::Result<()> {
    let mut args = env::args_os().skip(1).map(PathBuf::from);
    let folder = args
        .next()
        .unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into());
    let trace = args.next().unwrap_or_else(|| "trace.json".into());

    let stream = Stream::builder(&trace).start()?;
    let counts = count_folder(&folder)?;
    let mut ranked: Vec<_> = counts.iter().collect();
    {
        let _rank = span!("rank", words = ranked.len());
        ranked.sort_unstable_by(|a, b| b.1.cmp(a.1).then(a.0.cmp(b.0)));
    }
    ringtrace::stop_streaming()?;

    let top: Vec<_> = ranked
        .iter()
        .take(5)
        .map(|(word, count)| format!("{word} {count}"))
        .collect();
    println!(
        "{} words, {} different: {}",
        WORDS.load(Ordering::Relaxed),
        counts.len(),
        top.join(", ")
    );
    println!(
        "{} events written to {}, {} dropped",
        stream.written(),
        trace.display(),
        stream.dropped()
    );
    println!("Open it at https://ui.perfetto.dev with \"Open trace file\".");
    Ok(())
}

fn count_folder(folder: &Path) -> io::Result<Counts> {
    let _count = span!("count folder", folder = folder);
    let (queue, jobs) = sync_channel(4 * WORKERS);
    let jobs = &Mutex::new(jobs);
    thread::scope(|scope| {
        let workers: Vec<_> = (1..=WORKERS)
            .map(|number| scope.spawn(move || work(number, jobs)))
            .collect();
        let walked = walk(folder, &queue);
        drop(queue);
        let mut total = Counts::new();
        for worker in workers {
            let counts = worker.join().expect("a worker panicked");
            let _merge = span!("merge", words = counts.len());
            counts
                .into_iter()
                .for_each(|(word, count)| *total.entry(word).or_default() += count);
        }
        walked.map(|()| total)
    })
}

fn walk(folder: &Path, queue: &SyncSender<(PathBuf, Flow)>) -> io::Result<()> {
    let _walk = span!("walk", cat = "io", folder = folder);
    let named =
        |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", folder.display()));
    for entry in fs::read_dir(folder).map_err(named)? {
        let entry = entry?;
        let (name, kind) = (
            entry.file_name().to_string_lossy().into_owned(),
            entry.file_type()?,
        );
        if name.starts_with(['.', '_']) || ["target", "node", "py", "trace.json"].contains(&&*name)
        {
            continue;
        } else if kind.is_dir() {
            walk(&entry.path(), queue)?;
        } else if kind.is_file() {
            let _submit = span("submit");
            queue
                .send((entry.path(), flow("job")))
                .expect("the workers are running");
        }
    }
    Ok(())
}

fn work(number: usize, jobs: &Mutex<Receiver<(PathBuf, Flow)>>) -> Counts {
    ringtrace::register_thread(&format!("worker {number}"));
    let mut counts = Counts::new();
    let next = || jobs.lock().expect("a worker panicked").recv();
    while let Ok((path, arrow)) = next() {
        let file = span!("file", path = path);
        arrow.finish();
        let text = {
            let _read = span!("read", cat = "io");
            fs::read_to_string(&path)
        };
        match text {
            Ok(text) => {
                let words = count_words(&text, &mut counts);
                file.arg("words", words);
                counter(
                    "words so far",
                    WORDS.fetch_add(words, Ordering::Relaxed) + words,
                );
            }
            Err(error) => instant!("skipped", cat = "io", why = %error),
        }
    }
    counts
}

fn count_words(text: &str, counts: &mut Counts) -> u64 {
    let words: Vec<String> = {
        let _split = span!("split", bytes = text.len());
        text.split(|c: char| !c.is_alphabetic())
            .filter(|word| !word.is_empty())
            .map(str::to_lowercase)
            .collect()
    };
    let _tally = span("tally");
    let total = words.len() as u64;
    words
        .into_iter()
        .for_each(|word| *counts.entry(word).or_default() += 1);
    total
}
