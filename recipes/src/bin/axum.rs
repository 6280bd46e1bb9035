//! An axum service on loopback that gets twenty requests, of which one is slow.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::time::Duration;

use axum::Router;
use axum::extract::{MatchedPath, Path, Request};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::get;
use ringtrace::{FutureExt, Stream};
use tracing::{Instrument, info_span};
use tracing_subscriber::prelude::*;

ringtrace::watch_waits!();

fn record() -> io::Result<Stream> {
    ringtrace::listen()?;
    tracing_subscriber::registry()
        .with(ringtrace::layer())
        .init();
    Stream::flight_recorder(Duration::from_secs(10), 64 << 20)
        .stacks(true)
        .dump_when_slower_than("request", Duration::from_millis(100), "dumps/slow.json")
        .start()
}

pub async fn trace_request(route: MatchedPath, request: Request, next: Next) -> Response {
    let span = info_span!("request", route = route.as_str(), uri = %request.uri());
    next.run(request).traced("handler").instrument(span).await
}

#[tracing::instrument]
async fn load_item(Path(id): Path<u64>) {
    tokio::time::sleep(Duration::from_millis(if id == 20 { 200 } else { 1 })).await;
}

fn client(server: SocketAddr) -> io::Result<()> {
    (1..=20).try_for_each(|id| {
        let mut socket = TcpStream::connect(server)?;
        write!(socket, "GET /items/{id} HTTP/1.0\r\n\r\n")?;
        socket.read_to_end(&mut Vec::new()).map(drop)
    })
}

#[tokio::main]
async fn main() -> io::Result<()> {
    let stream = record()?;
    let app = Router::new()
        .route("/items/{id}", get(load_item))
        .route_layer(middleware::from_fn(trace_request));

    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let server = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app).into_future());
    tokio::task::spawn_blocking(move || client(server)).await??;
    stream.dump("dumps/slow.last.json").map(drop)
}
