//! What thread states cost a service that is switched out 50,000 times a second.
//!
//! Pairs of threads pass a request back and forth. Each side does some work in a span, and then blocks. The
//! streams take turns, and a figure is the median over the rounds of a ratio within one round.

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Instant;

use ringtrace::{Stream, StreamBuilder};
use ringtrace_benches::{os_clock, quantile};

const PAIRS: usize = 2;
const REQUESTS: usize = 20_000;
const ROUNDS: usize = 21;
const SWITCHES_A_SECOND: f64 = 50_000.0;

fn side(mut peer: UnixStream, starts: bool, work: u64) -> io::Result<()> {
    if starts {
        peer.write_all(&[0])?;
    }
    for request in 0..REQUESTS {
        peer.read_exact(&mut [0])?;
        let span = ringtrace::span("handle");
        black_box((0..work).fold(1_u64, |hash, step| black_box(hash.rotate_left(5) ^ step)));
        drop(span);
        if !starts || request + 1 < REQUESTS {
            peer.write_all(&[0])?;
        }
    }
    Ok(())
}

fn switches() -> f64 {
    // SAFETY: `rusage` is plain data, and the pointer is to a live value.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    (usage.ru_nvcsw + usage.ru_nivcsw) as f64
}

/// The process's CPU seconds, with the writer's, and its switches a second.
fn serve(stream: StreamBuilder, work: u64) -> io::Result<(f64, f64)> {
    stream.start()?;
    let cpu = || os_clock(libc::CLOCK_PROCESS_CPUTIME_ID).as_secs_f64();
    let (began, cpu_before, switches_before) = (Instant::now(), cpu(), switches());
    let mut threads = Vec::new();
    for _ in 0..PAIRS {
        let (client, server) = UnixStream::pair()?;
        threads.push(thread::spawn(move || side(client, true, work)));
        threads.push(thread::spawn(move || side(server, false, work)));
    }
    (threads.into_iter()).try_for_each(|thread| thread.join().expect("no panic"))?;
    let rate = (switches() - switches_before) / began.elapsed().as_secs_f64();
    ringtrace::stop_streaming()?;
    Ok((cpu() - cpu_before, rate))
}

fn main() -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    let stream = |name| match name {
        "flight recorder" => Stream::flight_recorder(std::time::Duration::from_secs(5), 64 << 20),
        _ => Stream::builder(folder.path().join(name)),
    };
    let mut work = 10_000;
    for _ in 0..5 {
        let (_, rate) = serve(stream("trace.json"), work)?;
        work = (work as f64 * (rate / SWITCHES_A_SECOND).clamp(0.5, 2.0)) as u64;
    }
    println!(
        "| Stream | Switches a second | CPU with states ÷ without | Quartiles | Added ns a request |"
    );
    println!("|---|--:|--:|--:|--:|");
    for name in ["trace.json", "trace.pftrace", "flight recorder"] {
        let (mut ratios, mut rates, mut added) = (Vec::new(), Vec::new(), Vec::new());
        for round in 0..ROUNDS {
            let mut runs = [(0.0, 0.0); 2];
            for has_states in [round % 2 == 0, round % 2 == 1] {
                runs[usize::from(has_states)] =
                    serve(stream(name).thread_states(has_states), work)?;
            }
            let [(without, rate), (with, _)] = runs;
            ratios.push(with / without);
            rates.push(rate);
            added.push((with - without) * 1e9 / (2 * PAIRS * REQUESTS) as f64);
        }
        let [low, median, high] = [0.25, 0.5, 0.75].map(|share| quantile(ratios.clone(), share));
        let (rate, added) = (quantile(rates, 0.5), quantile(added, 0.5));
        println!("| {name} | {rate:.0} | {median:.3} | {low:.3} to {high:.3} | {added:.0} |");
    }
    Ok(())
}
