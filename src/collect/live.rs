//! This process's collector.

use std::sync::{Mutex, MutexGuard};

use super::collector::Collector;
use super::context::Context;
use crate::os::{self, PerProcess, lock};
use ringtrace_core::clock::{self, Segment};
use ringtrace_core::record::local::registry;
use ringtrace_core::record::slot::Address;

static COLLECTOR: PerProcess<Mutex<Collector<ThisProcess>>> =
    PerProcess::new(|| Mutex::new(Collector::new(registry(), ThisProcess(()))));

/// The right to empty the rings (rule 10). The writer thread holds it for as long as its stream runs.
pub(crate) type Live = MutexGuard<'static, Collector<ThisProcess>>;

pub(crate) fn collector() -> Live {
    lock(COLLECTOR.get())
}

/// Only the collector above has one, and that reads only this process's rings.
pub(crate) struct ThisProcess(());

impl Context for ThisProcess {
    #[inline(always)]
    fn text(&self, Address { at, len }: Address) -> &'static str {
        if len == 0 {
            return "";
        }
        // SAFETY: the decoder passes only a head's or a part's address, and steps over the text
        // records between them. Each of those addresses was made by `Address::of`, from a
        // `&'static str` of this length, with its provenance exposed: either the ring is in memory
        // that only the recorder writes, or `damage` has found the address in the ring's table of texts.
        unsafe {
            str::from_utf8_unchecked(std::slice::from_raw_parts(
                std::ptr::with_exposed_provenance(at as usize),
                len,
            ))
        }
    }

    fn segment_at(&self, ticks: u64) -> Segment {
        clock::segment_at(ticks)
    }

    fn now(&self) -> u64 {
        clock::clock_nanos()
    }

    fn pid(&self) -> u32 {
        os::pid()
    }

    fn heap_sample(&self, number: u64, open: &[super::frame::Frame]) {
        crate::heap::table::place(number, open);
    }
}
