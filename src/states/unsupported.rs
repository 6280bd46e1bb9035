//! Takes the place of thread states where there are none: on other systems, and under `ringtrace run`.

use std::time::Duration;

use ringtrace_writer::{Event, Sink};

use crate::collect::reader::Reader;

/// It has no values.
pub(crate) enum ThreadStates {}

impl ThreadStates {
    pub fn new() -> Result<Self, &'static str> {
        Err("they need Linux")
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
