//! The recording side.

#[path = "../../../core/src/record/categories.rs"]
pub(crate) mod categories;
#[path = "../../../core/src/record/cross_thread.rs"]
pub(crate) mod cross_thread;
#[path = "../../../core/src/record/entry.rs"]
pub(crate) mod entry;
pub(crate) mod local;
pub(crate) use local as emit;
#[path = "../../../core/src/record/backpressure.rs"]
pub(crate) mod backpressure;
#[path = "../../../core/src/record/part.rs"]
mod part;
#[path = "../../../core/src/record/recorder.rs"]
pub(crate) mod recorder;
#[path = "../../../core/src/record/registry.rs"]
pub(crate) mod registry;
pub(crate) mod ring;
pub(crate) mod shipped;
#[path = "../../../core/src/record/slot.rs"]
pub(crate) mod slot;
#[allow(clippy::modulo_one, reason = "the models have one ticket")]
#[path = "../../../core/src/record/tickets.rs"]
pub(crate) mod tickets;
#[path = "../../../core/src/record/track.rs"]
pub(crate) mod track;
#[path = "../../../core/src/record/track_ids.rs"]
mod track_ids;

pub(crate) mod task {
    pub const TASK: &str = "task";
    pub const PARENT: &str = "parent";
    pub const AWAITING: &str = "awaiting";
}

/// No layer is ever removed.
mod cleanup {
    pub fn is_due() -> bool {
        false
    }

    pub fn run_if_due() {}

    pub fn run() {}
}

/// The system knows nothing of a model's threads.
pub(crate) mod os_thread {
    pub struct OsThread {
        pub id: u64,
    }

    impl OsThread {
        pub fn current() -> Self {
            Self { id: 0 }
        }

        pub fn note_end(&self) {}
    }
}

pub(crate) use ringtrace_writer::UNTRACKED;

const DEFAULT_BUFFER_LIMIT: usize = 4;
const DEFAULT_MEMORY_LIMIT: usize = usize::MAX;
pub(crate) const MAX_TRACKS: usize = 2;
