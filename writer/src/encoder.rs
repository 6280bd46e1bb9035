//! The seam between the event model and the file formats.

use std::path::Path;

use crate::{Buffer, Event, Process, json, pftrace};

/// A file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Chrome Trace JSON.
    Json,
    /// Perfetto's protobuf format.
    Pftrace,
}

impl Format {
    /// The format that a path's extension asks for, looking past a final `.gz`.
    pub fn of(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_ascii_lowercase();
        let name = name.as_encoded_bytes();
        let name = name.strip_suffix(b".gz").unwrap_or(name);
        if name.ends_with(b".pftrace") || name.ends_with(b".perfetto-trace") {
            Self::Pftrace
        } else {
            Self::Json
        }
    }

    /// What closes a file.
    pub fn footer(self) -> &'static [u8] {
        match self {
            Self::Json => json::FOOTER,
            Self::Pftrace => &[],
        }
    }
}

/// Turns one process's events into the bytes of one file after another.
///
/// A file is a header, events, and a trailer that ends with the format's footer. The trailer is
/// cut off again before more events are appended.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Encoder {
    Json(json::Encoder),
    Pftrace(Box<pftrace::Encoder>),
}

impl Encoder {
    /// An encoder for events of the process `pid`.
    pub fn new(format: Format, pid: u32) -> Self {
        match format {
            Format::Json => Self::Json(json::Encoder::new(pid)),
            Format::Pftrace => Self::Pftrace(Box::new(pftrace::Encoder::new(pid))),
        }
    }

    /// Starts a new file, with nothing carried over from the last.
    pub fn header(&mut self, out: &mut Buffer, process: &Process) {
        match self {
            Self::Json(json) => json.header(out, process),
            Self::Pftrace(pftrace) => pftrace.header(out, process),
        }
    }

    /// Appends an event for good.
    #[inline(always)]
    pub fn event(&mut self, out: &mut Buffer, event: &Event<'_>) {
        match self {
            Self::Json(json) => json.event(out, event),
            Self::Pftrace(pftrace) => pftrace.event(out, event),
        }
    }

    /// Appends to the trailer: an open span or a thread's name. No later event may depend on these
    /// bytes, and the same open spans must give the same bytes again.
    pub fn trailer_event(&mut self, out: &mut Buffer, event: &Event<'_>) {
        match self {
            Self::Json(json) => json.event(out, event),
            Self::Pftrace(pftrace) => pftrace.trailer_event(out, event),
        }
    }

    /// Some of what was encoded never reached the file: later events may depend on the header alone.
    pub fn forget(&mut self) {
        match self {
            Self::Json(_) => {}
            Self::Pftrace(pftrace) => pftrace.forget(),
        }
    }
}
