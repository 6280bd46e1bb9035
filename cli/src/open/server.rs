//! Serves a few fixed files on the loopback interface, under a path that nobody can guess.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use ringtrace_core::os::lock;

use crate::terminal;

const MAX_REQUEST_BYTES: u64 = 64 << 10;
/// A browser opens connections that it may never use.
const PATIENCE: Duration = Duration::from_secs(30);

pub enum Body {
    Text(String),
    File(File),
}

/// The end of its path, its media type and its content.
pub type Served = (&'static str, &'static str, Body);

pub struct Server {
    pub address: String,
    listener: TcpListener,
    /// Where the paths begin.
    root: String,
    files: Vec<Served>,
    /// Held while a file on disk is sent, since it has one position.
    sending: Mutex<()>,
}

impl Server {
    pub fn new(files: Vec<Served>) -> Result<Self> {
        let mut secret = [0; 16];
        getrandom::fill(&mut secret)
            .map_err(|error| anyhow::anyhow!("no random numbers: {error}"))?;
        let root = format!("/{:032x}/", u128::from_ne_bytes(secret));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = format!("http://{}{root}", listener.local_addr()?);
        Ok(Self {
            address,
            listener,
            root,
            files,
            sending: Mutex::default(),
        })
    }

    /// Until the last file has been sent whole, or Ctrl-C.
    pub fn run(self) -> Result<()> {
        let (server, (report, loaded)) = (Arc::new(self), channel());
        thread::spawn(move || {
            for stream in server.listener.incoming().flatten() {
                let (server, report) = (Arc::clone(&server), report.clone());
                thread::spawn(move || {
                    server
                        .answer(stream)
                        .is_ok_and(|was_last| was_last && report.send(()).is_ok())
                });
            }
        });
        while loaded.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout) {
            terminal::check_interrupt()?;
        }
        Ok(())
    }

    /// Returns whether it sent the last file.
    fn answer(&self, mut stream: TcpStream) -> io::Result<bool> {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let lines = BufReader::new((&stream).take(MAX_REQUEST_BYTES))
            .lines()
            .map_while(Result::ok);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let path = head
            .first()
            .and_then(|line| line.strip_prefix("GET ")?.split([' ', '?']).next());
        let name = path.and_then(|path| path.strip_prefix(&self.root));
        let Some(at) = self.files.iter().position(|file| Some(file.0) == name) else {
            stream.write_all(
                b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
            )?;
            return Ok(false);
        };
        let (_, media_type, body) = &self.files[at];
        let _sending = lock(&self.sending);
        let (length, mut content): (_, Box<dyn Read>) = match body {
            Body::Text(text) => (text.len() as u64, Box::new(text.as_bytes())),
            Body::File(file) => {
                let mut file: &File = file;
                file.rewind()?;
                (file.metadata()?.len(), Box::new(file))
            }
        };
        let head = format!(
            "HTTP/1.1 200 OK\r\nContent-Type: {media_type}\r\nContent-Length: {length}\r\nConnection: close\r\n\
             Cache-Control: no-store\r\nReferrer-Policy: no-referrer\r\nX-Content-Type-Options: nosniff\r\n\r\n"
        );
        stream.write_all(head.as_bytes())?;
        io::copy(&mut content, &mut stream)?;
        Ok(at + 1 == self.files.len())
    }
}
