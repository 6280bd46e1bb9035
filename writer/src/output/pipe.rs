//! A sink that cannot seek: the application's own writer, a pipe or a device.

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::LockedFile;
use crate::{Status, status};

/// It gets its trailer once, at the end. A failed write cannot be taken back, so it stays failed.
pub struct Pipe {
    sink: Box<dyn Write + Send>,
    label: String,
    len: u64,
    failure: Option<io::Error>,
}

impl Pipe {
    /// Writes to the application's `sink`.
    pub fn new(sink: Box<dyn Write + Send>) -> Self {
        Self {
            sink,
            label: "the trace's sink".to_owned(),
            len: 0,
            failure: None,
        }
    }

    /// Writes to a locked pipe or device.
    pub fn device(mut locked: LockedFile, status: &Arc<Status>) -> Self {
        struct Device(LockedFile);
        impl Write for Device {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.0.file.write(bytes)
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
        locked.announce(status);
        Self {
            label: locked.path.display().to_string(),
            ..Self::new(Box::new(Device(locked)))
        }
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.failure.is_none() {
            let sink = &mut self.sink;
            self.failure = guarded(&self.label, || {
                sink.write_all(bytes).and_then(|()| sink.flush())
            })
            .err();
            self.len += bytes.len() as u64;
        }
        self.failure.as_ref().map(status::copy).map_or(Ok(()), Err)
    }

    pub(super) fn close(&mut self) -> io::Result<()> {
        let sink = std::mem::replace(&mut self.sink, Box::new(io::sink()));
        let dropped = guarded(&self.label, || {
            drop(sink);
            Ok(())
        });
        self.failure.take().map_or(dropped, Err)
    }
}

/// Runs the sink's code, turning its panic into an error.
fn guarded(label: &str, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text
            .or(panic.downcast_ref::<&str>().copied())
            .unwrap_or("no message");
        Err(io::Error::other(format!("it panicked: {text}")))
    });
    outcome
        .map_err(|error| io::Error::new(error.kind(), format!("cannot write to {label}: {error}")))
}
