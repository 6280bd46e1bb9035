//! Puts the sinks of a socket's clients on the running stream. With none running, it starts one for them, which
//! the program does not see, and stops that when the last has left.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, Mutex};

use ringtrace_core::gate;
use ringtrace_core::record::categories::Filter;
use ringtrace_writer::{Access, Dump, Reason, Sink, Status};

use super::builder::{StreamBuilder, Target};
use super::control::{start_locked, stop, with_control, without_ousted_clients};
use super::running::{self, Running};
use crate::os::{PerProcess, lock};

/// A filter at the call sites is never freed, so only this many lists of clients get there.
const MAX_INSTALLED_LISTS: usize = 64;
static INSTALLED: PerProcess<Mutex<BTreeSet<String>>> = PerProcess::new(Mutex::default);

/// One client's place on a stream. Its sink must be done after the pass that the drop asks for.
pub(crate) struct Attachment {
    running: Arc<Running>,
    categories: String,
}

impl Attachment {
    /// Returns once the sink has joined the stream, so that it gets all that is recorded from then on.
    pub fn new(sink: Box<dyn Sink>, categories: &str) -> io::Result<Self> {
        // A thread's first wait on a channel takes the loader's lock, whose holder may be waiting for control.
        let (_sender, never) = std::sync::mpsc::channel::<()>();
        let _ = never.recv_timeout(std::time::Duration::from_millis(1));
        let (running, joined) = with_control(|idle_capacity| {
            let running = match without_ousted_clients(*idle_capacity) {
                Some(running) => running,
                None if gate::has_unread() => {
                    return Err(io::Error::other(
                        "the program records to memory, for drain() or save_trace(), and a client would take its events",
                    ));
                }
                None => {
                    let stream = StreamBuilder::new(Target::Clients);
                    start_locked(stream.capacity(*idle_capacity), *idle_capacity)?
                }
            };
            lock(&running.clients).push(categories.to_owned());
            follow_clients(&running);
            let joined = running.writer.ask(|writer| drop(writer.add(sink)));
            Ok((running, joined))
        })?;
        let _ = joined.recv();
        Ok(Self {
            running,
            categories: categories.to_owned(),
        })
    }

    /// Whether the program has no stream of its own.
    pub fn is_first_to_record(&self) -> bool {
        self.running.is_for_clients
    }

    /// The category lists of the program's own stream, which hold for its clients too.
    pub fn categories(&self) -> Arc<[String]> {
        match self.running.is_for_clients {
            true => Arc::default(),
            false => self.running.statuses[0].categories(),
        }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let running = &self.running;
        let passed = running
            .writer
            .ask(|writer| drop(writer.pass(Reason::Request)));
        let _ = passed.recv();
        with_control(|idle_capacity| {
            let mut clients = lock(&running.clients);
            let own = clients.iter().position(|list| *list == self.categories);
            own.map(|own| clients.remove(own));
            let was_last = clients.is_empty();
            drop(clients);
            if running::current().is_some_and(|current| Arc::ptr_eq(&current, running)) {
                match was_last && running.is_for_clients {
                    true => drop(stop(*idle_capacity)),
                    false => follow_clients(running),
                }
            }
        });
    }
}

/// In a stream for clients, the call sites turn away what all of them leave out in the same words.
fn follow_clients(running: &Running) {
    let clients = lock(&running.clients);
    if running.is_for_clients && !gate::has_unread() {
        let mut installed = lock(INSTALLED.get());
        let common = clients
            .first()
            .filter(|first| clients.iter().all(|list| list == *first))
            .filter(|list| {
                installed.contains(*list)
                    || (installed.len() < MAX_INSTALLED_LISTS && installed.insert((*list).clone()))
            });
        common
            .and_then(|list| Filter::parse(list).ok())
            .unwrap_or_default()
            .install();
        // The program may have begun to record meanwhile.
        if gate::has_unread() {
            Filter::default().install();
        }
    }
}

/// The window of the program's flight recorder, if it has one.
pub(crate) fn recent() -> Option<Dump> {
    with_control(|_| running::current().map(|running| running.ask_for_dump()))?
        .recv()
        .ok()?
}

/// Whether the program writes a trace that not everyone may read.
pub(crate) fn is_private() -> bool {
    let is_private = |status: &Arc<Status>| status.access() != Access::default();
    running::current().is_some_and(|running| running.statuses.iter().any(is_private))
}
