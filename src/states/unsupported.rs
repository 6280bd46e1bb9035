//! Takes the place of thread states where there are none: on other systems, and under `ringtrace run`.

use std::time::Duration;

use ringtrace_writer::{Event, Sink};

use crate::collect::reader::Reader;

/// It has no values.
pub(crate) enum ThreadStates {}

impl ThreadStates {
    pub fn new(with_stacks: bool, complain: &mut dyn FnMut(String)) -> Option<Self> {
        let stacks = if with_stacks { " or stacks" } else { "" };
        complain(format!(
            "the trace has no thread states{stacks}: they need Linux"
        ));
        None
    }

    #[cfg(unix)]
    pub const CAN_HAVE_STACKS: bool = false;

    pub fn watching_wakes(self) -> Self {
        self
    }

    pub fn look(&mut self, _: &[Reader], _: bool) {
        match *self {}
    }

    pub fn pull(&mut self, _: &mut impl Sink) -> bool {
        match *self {}
    }

    pub fn open_states(&self, _: bool, _: &mut dyn FnMut(&Event<'_>)) {
        match *self {}
    }

    #[cfg(unix)]
    pub fn open_stacks(&self, _: bool, _: &mut dyn FnMut(&Event<'_>)) {
        match *self {}
    }

    pub fn forget_names(&mut self) {
        match *self {}
    }

    pub fn taken(&self) -> f64 {
        match *self {}
    }

    pub fn note_delay(&mut self, _: Duration) {
        match *self {}
    }
}
