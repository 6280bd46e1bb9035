//! A stream: the real `Writer` and `RingSource`, on a thread that takes its commands from loom's channel.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use loom::sync::mpsc::{Sender, channel};
use loom::thread::JoinHandle;
use ringtrace_writer::{
    Command, Destination, FileSink, Format, Pipe, Process, Reason, Status, Writer,
};

use super::books::Books;
use super::{join, spawn};
use crate::black_box::BlackBox;
use crate::record::local::registry;
use crate::ring_source::RingSource;

/// Behind a lock that loom does not know, so that looking at it orders nothing.
#[derive(Clone, Default)]
pub struct File(Arc<Mutex<Vec<u8>>>);

impl File {
    pub fn bytes(&self) -> Vec<u8> {
        self.0.lock().unwrap().clone()
    }
}

impl Write for File {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum WhenFull {
    Drop,
    Wait,
}

/// It has no interval, so a wake-up that is missed is a deadlock, which loom reports.
pub struct Stream {
    pub file: File,
    status: Arc<Status>,
    commands: Sender<Command<RingSource>>,
    thread: JoinHandle<()>,
}

impl Stream {
    pub fn start(when_full: WhenFull, black_box: Option<Arc<BlackBox>>) -> Self {
        let (file, status) = (File::default(), Arc::new(Status::default()));
        let (commands, inbox) = channel();
        if when_full == WhenFull::Wait {
            let commands = commands.clone();
            let wake_writer = move || drop(commands.send(Command::Poll));
            registry()
                .backpressure
                .set_wake_writer(Some(Box::new(wake_writer)));
        }
        let sink = Destination::Pipe(Pipe::new(Box::new(file.clone())));
        let counters = Arc::clone(&status);
        let thread = spawn(move || {
            let sink = FileSink::new(
                sink,
                Format::Json,
                Process::default(),
                Duration::ZERO,
                &counters,
            );
            let mut writer = Writer::new(RingSource::new(black_box));
            writer.add(Box::new(sink)).unwrap();
            loop {
                match inbox.recv().unwrap() {
                    Command::Poll => writer.pass(Reason::Poll).unwrap(),
                    Command::Run(job) => job(&mut writer),
                    Command::Stop => return writer.pass(Reason::Stop).unwrap(),
                }
            }
        });
        Self {
            file,
            status,
            commands,
            thread,
        }
    }

    /// The interval runs out.
    pub fn tick(&self) {
        self.commands.send(Command::Poll).unwrap();
    }

    /// Returns what the file holds then.
    pub fn flush(&self) -> Books {
        let (reply, answer) = channel();
        let flush =
            move |writer: &mut Writer<RingSource>| reply.send(writer.pass(Reason::Flush)).unwrap();
        self.commands.send(Command::Run(Box::new(flush))).unwrap();
        answer.recv().unwrap().unwrap();
        Books::of_trace(&self.file.bytes())
    }

    /// Returns what the finished file holds.
    pub fn stop(self) -> Books {
        registry().backpressure.set_wake_writer(None);
        self.commands.send(Command::Stop).unwrap();
        join(self.thread);
        let bytes = self.file.bytes();
        serde_json::from_slice::<serde_json::Value>(&bytes).expect("strict JSON");
        let books = Books::of_trace(&bytes);
        let events = books.events.iter().map(|event| match event {
            super::books::Seen::Async => 2,
            _ => 1,
        });
        assert_eq!(self.status.written.get(), events.sum::<u64>());
        books
    }
}
