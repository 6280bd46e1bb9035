//! A tokio service on loopback, instrumented with `tracing`, and clients that drive it.
//!
//! `cargo run --example service --features tracing [trace.json]`, then open the file at
//! <https://ui.perfetto.dev>. The handlers' polls are slices on the workers, each client's session and
//! calls are on async tracks, and arrows lead from a request to its query on the database thread and
//! to its audit. The accept loop never ends, so the file shows it open.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use ringtrace::{Flow, FutureExt};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tracing::{Span, field, instrument};
use tracing_subscriber::prelude::*;

const CLIENTS: u64 = 3;
const CALLS: u64 = 4;

struct Query {
    user: u64,
    flow: Flow,
    answer: oneshot::Sender<Option<String>>,
}

fn database(queries: Receiver<Query>) {
    for Query { user, flow, answer } in queries {
        let _span = tracing::info_span!(target: "db", "query", user).entered();
        flow.finish();
        std::thread::sleep(Duration::from_micros(300));
        let _ = answer.send((user % 4 != 3).then(|| format!("user-{user}")));
    }
}

#[instrument(target = "service", skip_all)]
async fn serve(listener: TcpListener, database: Sender<Query>) -> io::Result<()> {
    loop {
        let (socket, peer) = listener.accept().await?;
        tokio::spawn(connection(socket, peer, database.clone()));
    }
}

#[instrument(target = "service", skip(socket, database), err)]
async fn connection(
    socket: TcpStream,
    peer: SocketAddr,
    database: Sender<Query>,
) -> io::Result<()> {
    let (reader, mut writer) = socket.into_split();
    let mut lines = BufReader::new(reader).lines();
    while let Some(line) = lines.next_line().await? {
        let user = line.parse().map_err(io::Error::other)?;
        let (reply, request) = handle(user, &database).await?;
        let audited = tokio::spawn(audit(user, request));
        audited.await?;
        writer.write_all(reply.as_bytes()).await?;
    }
    Ok(())
}

#[instrument(target = "service", skip(database), fields(status = field::Empty))]
async fn handle(user: u64, database: &Sender<Query>) -> io::Result<(String, Span)> {
    let (answer, answered) = oneshot::channel();
    let flow = ringtrace::flow("lookup");
    let sent = database.send(Query { user, flow, answer });
    sent.map_err(|_| io::Error::other("the database has stopped"))?;
    let name = answered.await.map_err(io::Error::other)?;
    let status = if name.is_some() { 200 } else { 404 };
    Span::current().record("status", status);
    if name.is_none() {
        tracing::warn!(target: "service", user, "no such user");
    }
    Ok((render(status, name.as_deref()), Span::current()))
}

#[instrument(target = "service")]
fn render(status: u16, name: Option<&str>) -> String {
    std::thread::sleep(Duration::from_micros(100));
    format!("{status} {}\n", name.unwrap_or("-"))
}

#[instrument(target = "service", skip(request), follows_from = [&request])]
async fn audit(user: u64, request: Span) {
    std::thread::sleep(Duration::from_micros(100));
}

async fn client(server: SocketAddr, number: u64) -> io::Result<()> {
    let (reader, mut writer) = TcpStream::connect(server).await?.into_split();
    let mut lines = BufReader::new(reader).lines();
    for user in number * CALLS..(number + 1) * CALLS {
        let _call = ringtrace::async_span("call");
        writer.write_all(format!("{user}\n").as_bytes()).await?;
        let reply = lines.next_line().await?;
        reply.ok_or(io::ErrorKind::UnexpectedEof)?;
    }
    // The server closes its side once it has seen the end of ours.
    writer.shutdown().await?;
    lines.next_line().await.map(drop)
}

async fn drive(database: Sender<Query>) -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let server = listener.local_addr()?;
    tokio::spawn(serve(listener, database));
    let session = |number| client(server, number).traced("session");
    let clients: JoinSet<_> = (0..CLIENTS).map(session).collect();
    clients.join_all().await.into_iter().collect()
}

/// Runs the service and its clients, with a stream to `path`.
pub fn run(path: &str) -> io::Result<()> {
    tracing_subscriber::registry()
        .with(ringtrace::layer())
        .init();
    let stream = ringtrace::Stream::builder(path).start()?;

    let (queries, inbox) = std::sync::mpsc::channel();
    let thread = std::thread::Builder::new().name("database".into());
    thread.spawn(|| database(inbox))?;
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).enable_io().build()?;
    runtime.block_on(drive(queries))?;

    ringtrace::stop_streaming()?;
    println!(
        "{path}: {} events, {} dropped",
        stream.written(),
        stream.dropped()
    );
    Ok(())
}

fn main() -> io::Result<()> {
    run(std::env::args().nth(1).as_deref().unwrap_or("trace.json"))
}
