//! The sinks that a stream can have. A new one is a file or a folder here.

mod file;
mod flight;
mod holes;
mod names;
mod queue;
mod trace_file;

pub use file::FileSink;
pub use flight::{Dump, FlightRecorder, LargeHeap, SlowSpan};
pub use queue::{QueueSink, QueueSource, queue};
pub use trace_file::TraceFile;
