//! Unwinds the copies of their own stacks that other processes send.

use std::path::Path;

use foldhash::HashMap;
use libc::pid_t;

use crate::live::LiveProcess;
use crate::procfs::word_in;
use crate::samples::{Samples, StackId};
use crate::unwind::Unwinder;

pub struct CopiedStacks {
    pub samples: Samples,
    unwinder: Unwinder,
    processes: HashMap<pid_t, LiveProcess>,
}

impl CopiedStacks {
    /// Processes that run another `program` are set apart.
    pub fn new(program: &Path) -> Self {
        let mut samples = Samples::default();
        samples.program = samples.binaries.open(program);
        Self {
            samples,
            unwinder: Unwinder::default(),
            processes: HashMap::default(),
        }
    }

    /// Reads the mappings of a process, so that its stacks can be unwound also when it has ended.
    pub fn meet(&mut self, pid: pid_t) {
        (self.processes).insert(pid, LiveProcess::read(pid, &mut self.samples.binaries));
    }

    pub fn forget(&mut self, pid: pid_t) {
        self.processes.remove(&pid);
    }

    /// `registers` are the instruction, stack and frame pointers, and the `copy` begins at the second.
    pub fn unwind(&mut self, pid: pid_t, registers: [u64; 3], copy: &[u8]) -> StackId {
        let word = &mut |address| word_in(copy, registers[1], address);
        let process = self.processes.entry(pid).or_default();
        process.stack_in(
            pid,
            registers.into(),
            word,
            &mut self.unwinder,
            &mut self.samples,
        )
    }
}
