//! Takes the place of stacks without the feature, and on other processors.

use ringtrace_writer::{Event, Sink};

use super::switches::Clock;
use crate::collect::reader::Reader;

/// It has no values.
pub(super) enum Stacks {}

impl Stacks {
    pub fn new(_: &mut dyn FnMut(String)) -> Result<Self, &'static str> {
        Err(match cfg!(feature = "stacks") {
            true => "they need x86-64",
            false => "they need ringtrace's feature `stacks`",
        })
    }

    pub fn watch_wakes(&mut self) {
        match *self {}
    }

    pub fn look(&mut self, _: &[Reader], _: Clock, _: bool) {
        match *self {}
    }

    pub fn pull(&mut self, _: &mut impl Sink) -> bool {
        match *self {}
    }

    pub fn show_open(&self, _: bool, _: &mut dyn FnMut(&Event<'_>)) {
        match *self {}
    }

    pub fn forget_names(&mut self) {
        match *self {}
    }
}
