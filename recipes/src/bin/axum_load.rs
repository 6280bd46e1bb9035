//! What stacks, with thread states and `watch_waits!`, cost the axum recipe under load. It needs Unix.
//!
//! A child process sends the requests. Short rounds with and without stacks take turns, and a figure is the median over the pairs of
//! a ratio within one: the server's CPU time for a request, with the library's threads.

#[allow(dead_code, reason = "its `main`")]
#[path = "axum.rs"]
mod recipe;

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use axum::routing::get;
use axum::{Router, middleware};
use ringtrace::Stream;
use tracing_subscriber::prelude::*;

const PAIRS: usize = 61;
const ROUND: Duration = Duration::from_millis(250);
const CONNECTIONS: usize = 8;

static SERVED: AtomicU64 = AtomicU64::new(0);

#[tracing::instrument]
async fn load_item() {
    black_box((0..20_000).fold(1_u64, |hash, step| black_box(hash.rotate_left(5) ^ step)));
    SERVED.fetch_add(1, Relaxed);
}

/// Until the server is gone. Each connection has a request on its way, and then they `pause`.
fn client(server: SocketAddr, pause: Duration) -> io::Result<()> {
    let sockets =
        Result::<Vec<_>, _>::from_iter((0..CONNECTIONS).map(|_| TcpStream::connect(server)))?;
    loop {
        sockets
            .iter()
            .try_for_each(|mut it| it.write_all(b"GET /items/1 HTTP/1.1\r\n\r\n"))?;
        for mut socket in &sockets {
            if socket.read(&mut [0; 512])? == 0 {
                return Ok(());
            }
        }
        sleep(pause);
    }
}

fn cpu_nanos(clock: libc::clockid_t) -> f64 {
    // SAFETY: zeroes are a valid `timespec`.
    let time = unsafe {
        let mut time = std::mem::zeroed();
        libc::clock_gettime(clock, &mut time);
        time
    };
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

/// The CPU time for a request and for a span, in nanoseconds, and the requests in a second.
fn round(has_stacks: bool) -> io::Result<[f64; 3]> {
    Stream::flight_recorder(Duration::from_secs(10), 64 << 20)
        .stacks(has_stacks)
        .dump_when_slower_than("request", Duration::from_secs(9), "dumps/slow.json")
        .start()?;
    // Reading the symbols is a cost of the start.
    sleep(ROUND * 2);
    let read = || {
        (
            cpu_nanos(libc::CLOCK_PROCESS_CPUTIME_ID),
            SERVED.load(Relaxed) as f64,
            Instant::now(),
        )
    };
    let (before, (), after) = (read(), sleep(ROUND), read());
    let span_before = cpu_nanos(libc::CLOCK_THREAD_CPUTIME_ID);
    (0..10_000).for_each(|_| drop(ringtrace::span("empty")));
    let span = (cpu_nanos(libc::CLOCK_THREAD_CPUTIME_ID) - span_before) / 10_000.0;
    ringtrace::stop_streaming()?;
    let served = after.1 - before.1;
    Ok([
        (after.0 - before.0) / served,
        span,
        served / (after.2 - before.2).as_secs_f64(),
    ])
}

fn quartiles(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|it| values[values.len() * it / 4])
}

fn main() -> io::Result<()> {
    if let [_, server, micros] = &Vec::from_iter(std::env::args())[..] {
        let pause = Duration::from_micros(micros.parse().map_err(io::Error::other)?);
        return client(server.parse().map_err(io::Error::other)?, pause);
    }
    tracing_subscriber::registry()
        .with(ringtrace::layer())
        .init();
    let app = Router::new()
        .route("/items/{id}", get(load_item))
        .route_layer(middleware::from_fn(recipe::trace_request));
    let runtime = tokio::runtime::Runtime::new()?;
    let listener = runtime.block_on(tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
    let server = listener.local_addr()?.to_string();
    thread::spawn(move || runtime.block_on(axum::serve(listener, app).into_future()));

    println!(
        "| Requests a second | Cores in use | CPU with stacks ÷ without | Quartiles | A span, likewise |\n|--:|--:|--:|--:|--:|"
    );
    for pause in ["0", "1000"] {
        let mut client = Command::new(std::env::current_exe()?)
            .args([&server, pause])
            .stderr(Stdio::null())
            .spawn()?;
        let mut pairs = Vec::new();
        for pair in 0..PAIRS {
            let mut both = [round(pair % 2 == 1)?, round(pair % 2 == 0)?];
            both.rotate_left(pair % 2);
            pairs.push(both);
        }
        client.kill().and_then(|()| client.wait())?;
        let of = |figure: fn(&[[f64; 3]; 2]) -> f64| quartiles(pairs.iter().map(figure).collect());
        let ([low, cpu, high], span) = (
            of(|[without, with]| with[0] / without[0]),
            of(|[without, with]| with[1] / without[1])[1],
        );
        let (rate, cores) = (of(|[it, _]| it[2])[1], of(|[it, _]| it[0] * it[2] / 1e9)[1]);
        println!("| {rate:.0} | {cores:.2} | {cpu:.3} | {low:.3} to {high:.3} | {span:.2} |");
    }
    Ok(())
}
