//! Unwinds the threads of a process that runs, whose libraries come and go.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use libc::pid_t;

use crate::binary::Binaries;
use crate::procfs::{self, Memory};
use crate::samples::{Samples, StackId};
use crate::space::AddressSpace;
use crate::unwind::{Address, End, Registers, Unwinder, Unwound};

/// A process whose mappings come from `/proc`.
#[derive(Default)]
pub struct LiveProcess {
    space: AddressSpace,
    /// The program that it ran when `space` was read.
    program: Option<PathBuf>,
    /// Until then `space` is taken to have the right libraries.
    fresh_until: Option<Instant>,
}

impl LiveProcess {
    pub fn read(pid: pid_t, binaries: &mut Binaries) -> Self {
        Self {
            space: AddressSpace::read(pid, binaries),
            ..Self::default()
        }
    }

    /// The stack of a thread that stands still.
    pub fn stack(
        &mut self,
        tid: pid_t,
        thread: Registers,
        unwinder: &mut Unwinder,
        samples: &mut Samples,
    ) -> StackId {
        let (mut memory, program) = (Memory::of(tid), procfs::program(tid));
        // After `exec`.
        if program.is_some() && self.program != program {
            (self.space, self.program, self.fresh_until) = (AddressSpace::default(), program, None);
        }
        self.stack_in(
            tid,
            thread,
            &mut |address| memory.word(address),
            unwinder,
            samples,
        )
    }

    /// The stack whose memory `word` reads.
    pub fn stack_in(
        &mut self,
        tid: pid_t,
        thread: Registers,
        word: &mut dyn FnMut(u64) -> Option<u64>,
        unwinder: &mut Unwinder,
        samples: &mut Samples,
    ) -> StackId {
        let unwound = self.unwind((tid, 10), thread, word, unwinder, &mut samples.binaries);
        samples.stack(&unwound, &self.space, false)
    }

    /// Reads the mappings of `tid` again if they may have changed, as by `dlopen`. That takes at most one part in `parts` of the time.
    pub fn unwind(
        &mut self,
        (tid, parts): (pid_t, u32),
        thread: Registers,
        word: &mut dyn FnMut(u64) -> Option<u64>,
        unwinder: &mut Unwinder,
        binaries: &mut Binaries,
    ) -> Unwound {
        let (unwound, now) = (
            unwinder.unwind(thread, word, &self.space, binaries),
            Instant::now(),
        );
        let may_be_replaced = |at: &Address| {
            Some(at.binary) != self.space.program && !binaries.all[at.binary as usize].is_runtime
        };
        let is_doubtful =
            unwound.end == End::UnknownCode || unwound.frames.iter().any(may_be_replaced);
        if !is_doubtful || self.fresh_until >= Some(now) || procfs::program(tid).is_none() {
            return unwound;
        }
        let known = binaries.all.len();
        self.space = AddressSpace::read(tid, binaries);
        // Reading a new binary takes longer, but only once.
        self.fresh_until = (known == binaries.all.len())
            .then(|| now + (now.elapsed() * parts).min(Duration::from_secs(1)));
        unwinder.unwind(thread, word, &self.space, binaries)
    }
}
