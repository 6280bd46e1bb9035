//! A stack or a stall as it waits for the sink, and the row that it is on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ringtrace_core::record::track_ids;
use ringtrace_writer::stack::CATEGORY;
use ringtrace_writer::{Arg, Event, Kind, NamedThread, Role, Text};

pub(super) struct Row {
    tid: u32,
    os_tid: u64,
    name: String,
    /// The number of the last file that got its name. Relaxed: one thread at a time has the row.
    named_in: AtomicU64,
}

impl Row {
    pub fn new(os_tid: u64, name: String) -> Arc<Self> {
        Arc::new(Self {
            tid: track_ids::spare_for(0),
            os_tid,
            name,
            named_in: AtomicU64::new(0),
        })
    }

    pub fn thread(&self) -> NamedThread<'_> {
        NamedThread {
            tid: self.tid,
            name: Some(&self.name),
            role: Role::Stacks(self.os_tid),
        }
    }

    pub fn is_named_in(&self, file: u64) -> bool {
        self.named_in.load(Relaxed) == file
    }

    /// Says whether that is news.
    pub fn name_in(&self, file: u64) -> bool {
        self.named_in.swap(file, Relaxed) != file
    }
}

pub(super) struct Slice {
    pub row: Arc<Row>,
    pub name: String,
    pub start: u64,
    /// `None` while it lasts.
    pub end: Option<u64>,
    pub args: Vec<Arg>,
}

impl Slice {
    pub fn event(&self) -> Event<'_> {
        Event {
            name: Text::Runtime(&self.name),
            cat: Text::Static(CATEGORY),
            args: &self.args,
            pinned: true,
            ..Event::new(
                Kind::State(self.end.map(|end| end - self.start)),
                self.row.tid,
                self.start,
            )
        }
    }
}
