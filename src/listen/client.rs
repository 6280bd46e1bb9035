//! Answers one client, on a thread of its own.

use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use ringtrace_core::gate;
use ringtrace_core::record::categories::Filter;
use ringtrace_writer::{Destination, FileSink, Format, Pipe, Status, Writer, queue};

use super::protocol::{self, Action, MAX_REQUEST_BYTES, REQUEST_TIME, Request};
use super::socket::Socket;
use super::tap::Tap;
use crate::stream::clients::{self, Attachment};
use crate::stream::host::{HOST, process};
use crate::stream::worker::{Job, Worker};

pub(super) fn refuse(mut socket: &Socket, cause: &str) {
    let _ = socket.write_all(protocol::answer(&process().name, Err(cause)).as_bytes());
}

fn accept(mut socket: &Socket, notes: &[&str]) -> io::Result<()> {
    let outcome = Ok((notes, clients::is_private()));
    socket.write_all(protocol::answer(&process().name, outcome).as_bytes())
}

pub(super) fn serve(socket: Socket) {
    let socket = Arc::new(socket);
    let served = read_request(&socket).and_then(|request| match request.action {
        Action::Hello => accept(&socket, &[]).or(Ok(())),
        Action::Recent => send_recent(&socket),
        Action::Capture | Action::Watch => capture(&socket, &request),
    });
    if let Err(cause) = served {
        refuse(&socket, &cause);
    }
}

fn read_request(socket: &Socket) -> Result<Request, String> {
    let (mut line, mut length) = (vec![0; MAX_REQUEST_BYTES], 0);
    let deadline = Instant::now() + REQUEST_TIME;
    while !line[..length].contains(&b'\n') {
        if length == line.len() {
            return Err(format!(
                "the request is longer than {MAX_REQUEST_BYTES} bytes"
            ));
        }
        let left = deadline.saturating_duration_since(Instant::now());
        match socket.read(&mut line[length..], Some(left)) {
            Ok(count @ 1..) => length += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            _ => {
                return Err(format!(
                    "no whole request came within {} s",
                    REQUEST_TIME.as_secs()
                ));
            }
        }
    }
    Request::parse(&line[..length])
}

fn send_recent(mut socket: &Socket) -> Result<(), String> {
    let dump = clients::recent().ok_or(
        "the program has no flight recorder: leave out --recent, or start one with Stream::flight_recorder(), \
        or with RINGTRACE_FLIGHT_RECORDER=10s if the program calls init_from_env()",
    )?;
    let _ = accept(socket, &[]).and_then(|()| dump.send(&mut socket));
    Ok(())
}

/// The trace's way to the client. Its drop tells both the client and its thread that the trace is over.
struct Output(Arc<Socket>);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.0.shut_down();
    }
}

/// Sends events until the client leaves or the stream stops. An error comes only before the answer.
fn capture(socket: &Arc<Socket>, request: &Request) -> Result<(), String> {
    let filter = Filter::parse(&request.categories)?;
    let (status, leaving, commands) = (
        Arc::new(Status::new(HOST)),
        Arc::new(AtomicBool::new(false)),
        channel(),
    );
    let (queue, source) = queue(commands.0.clone(), &status, false, &leaving);
    let mut lacks = Vec::new();
    let tap = Tap::new(queue, request, filter, Arc::clone(&leaving), &mut |it| {
        lacks.push(it)
    });
    let (attachment, pipe) = (
        Attachment::new(Box::new(tap), &request.categories),
        Arc::clone(socket),
    );
    let attachment = attachment.map_err(|error| error.to_string())?;
    (attachment.categories().iter().chain([&request.categories]))
        .for_each(|list| status.add_categories(list));

    let notes = [
        (
            request.action == Action::Capture && attachment.is_first_to_record(),
            "the program was not recording, so spans that began earlier are unknown",
        ),
        (
            !gate::is_enabled(),
            "the program has switched its recording off",
        ),
    ];
    let notes = Vec::from_iter(
        notes
            .into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, note)| note)
            .chain(lacks.iter().map(String::as_str)),
    );
    let (min_duration, sink_status) = (request.min_duration, Arc::clone(&status));
    let worker = accept(socket, &notes).and_then(|()| {
        Worker::start(Job {
            commands,
            status,
            interval: Duration::MAX,
            awaits_first_write: false,
            begin: move || {
                let pipe = Destination::Pipe(Pipe::new(Box::new(Output(pipe))));
                let mut writer = Writer::new(source);
                let sink = FileSink::new(pipe, Format::Json, process(), min_duration, &sink_status);
                let begun = writer.add(Box::new(sink));
                (writer, begun)
            },
            end: drop,
        })
    });
    // Whatever comes from the client ends it: a shutdown, its death, or a byte that makes no sense.
    while worker.is_ok()
        && socket
            .read(&mut [0], None)
            .is_err_and(|error| error.kind() == ErrorKind::Interrupted)
    {}
    // Relaxed: the command for the last pass orders it.
    leaving.store(true, Ordering::Relaxed);
    drop(attachment);
    Ok(())
}
