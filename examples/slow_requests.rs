//! A tokio service on loopback with four slow requests, each for another reason, and a flight recorder.
//!
//! ```sh
//! cargo run --example slow_requests --features stacks,tracing
//! ringtrace report dumps/slow.*.json --slowest request --top 4
//! ```

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use ringtrace::Stream;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tracing::{Instrument, info_span, instrument};
use tracing_subscriber::prelude::*;

ringtrace::watch_waits!();

const ROUTES: [&str; 4] = ["/render", "/config", "/account", "/search"];
const REQUESTS: usize = 100;
const SLOW: Duration = Duration::from_millis(200);

static ACCOUNTS: Mutex<u64> = Mutex::new(0);

/// One request for each route is slow.
fn is_slow(id: usize) -> bool {
    id % 25 == 20
}

fn delay(id: usize) -> Duration {
    if is_slow(id) { SLOW } else { SLOW / 500 }
}

/// A spin.
#[instrument(skip_all)]
fn render_page(id: usize) {
    let start = Instant::now();
    while start.elapsed() < delay(id) {}
}

/// A call that blocks its worker.
#[instrument(skip_all)]
fn read_config(id: usize) {
    std::thread::sleep(delay(id));
}

/// A mutex that another thread may hold.
#[instrument]
fn lock_accounts() {
    *ACCOUNTS.lock().unwrap_or_else(PoisonError::into_inner) += 1;
}

/// A task of its own, which is awaited.
fn query_index(id: usize) -> JoinHandle<()> {
    tokio::spawn(tokio::time::sleep(delay(id)).instrument(info_span!("query_index")))
}

#[instrument]
async fn request(id: usize, route: &str) -> io::Result<()> {
    match route {
        "/render" => render_page(id),
        "/config" => read_config(id),
        "/account" => lock_accounts(),
        _ => query_index(id).await?,
    }
    Ok(())
}

async fn serve(listener: TcpListener) -> io::Result<()> {
    let (reader, mut writer) = listener.accept().await?.0.into_split();
    let mut lines = BufReader::new(reader).lines();
    while let Some(line) = lines.next_line().await? {
        let (route, id) = line.split_once('?').ok_or(io::ErrorKind::InvalidData)?;
        request(id.parse().map_err(io::Error::other)?, route).await?;
        writer.write_all(b"ok\n").await?;
    }
    Ok(())
}

/// It has no span.
fn copy_accounts() {
    let start = Instant::now();
    while start.elapsed() < SLOW {}
}

/// Returns once another thread holds the accounts, which it then does for a while.
fn start_backup() -> io::Result<()> {
    let (locked, is_locked) = mpsc::channel();
    std::thread::Builder::new()
        .name("backup".into())
        .spawn(move || {
            let _backup = info_span!("backup").entered();
            let _accounts = ACCOUNTS.lock();
            let _ = locked.send(());
            copy_accounts();
        })?;
    is_locked.recv().map_err(io::Error::other)
}

async fn client(server: SocketAddr) -> io::Result<()> {
    let (reader, mut writer) = TcpStream::connect(server).await?.into_split();
    let mut lines = BufReader::new(reader).lines();
    for (id, route) in (0..REQUESTS).zip(ROUTES.into_iter().cycle()) {
        if route == "/account" && is_slow(id) {
            start_backup()?;
        }
        writer
            .write_all(format!("{route}?{id}\n").as_bytes())
            .await?;
        lines.next_line().await?;
    }
    Ok(())
}

/// Runs the service and its client. The dumps are named after `path`.
pub fn run(path: &str) -> io::Result<()> {
    tracing_subscriber::registry()
        .with(ringtrace::layer())
        .init();
    let stream = Stream::flight_recorder(Duration::from_secs(60), 64 << 20)
        .stacks(true)
        .dump_when_slower_than("request", SLOW / 2, path)
        .start()?;

    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).enable_all().build()?;
    runtime.block_on(async {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let server = listener.local_addr()?;
        tokio::spawn(serve(listener));
        client(server).await
    })?;
    // Automatic dumps are half a window apart, so the later slow requests would have to wait for theirs.
    let extension = Path::new(path).extension().unwrap_or_default().display();
    stream.dump(Path::new(path).with_extension(format!("last.{extension}")))?;
    ringtrace::stop_streaming()
}

fn main() -> io::Result<()> {
    run(std::env::args()
        .nth(1)
        .as_deref()
        .unwrap_or("dumps/slow.json"))
}
