//! A thread unwinds its own stack on the spot, with no sampler and no signal.

use std::cell::Cell;
use std::sync::Arc;

use foldhash::HashSet;
use ringtrace_core::os::own_stack;

use super::{MAX_BINARIES, Stacks, copies};
use crate::binary::Binary;
use crate::unwind::Unwound;

/// A stack is cut after this many of its words have been read, which is two for most frames.
const MAX_READS: usize = 512;

thread_local! {
    static PROVEN: Cell<u64> = const { Cell::new(u64::MAX) };
}

pub struct OwnStacks {
    stacks: Stacks,
    /// Equal stacks share their memory.
    known: HashSet<Arc<Unwound>>,
    /// With this many, those that nobody else holds are dropped.
    sweep_at: usize,
}

impl Default for OwnStacks {
    fn default() -> Self {
        copies::note_main_thread(std::process::id().cast_signed());
        let mut stacks = Stacks::default();
        stacks.binaries.limit = Some(MAX_BINARIES);
        Self {
            stacks,
            known: HashSet::default(),
            sweep_at: 0,
        }
    }
}

impl OwnStacks {
    /// The calling thread's stack, from the `registers` of a frame that still exists. A new binary in it is read first.
    pub fn unwind(&mut self, registers @ [_, sp, _]: [u64; 3]) -> Arc<Unwound> {
        let (mut proven, mut reads) = (PROVEN.get(), 0..MAX_READS);
        let readable = sp..(sp + copies::depth(sp, &mut proven)).saturating_sub(7);
        PROVEN.set(proven);
        let stack = self.stacks.unwind(registers.into(), &mut |at| {
            let is_readable = reads.next().is_some() && readable.contains(&at);
            // SAFETY: the word is within this thread's stack.
            is_readable.then(|| unsafe { own_stack::word(at) })
        });
        if let Some(known) = self.known.get(&stack) {
            return Arc::clone(known);
        }
        if self.known.len() >= self.sweep_at {
            self.known.retain(|it| Arc::strong_count(it) > 1);
            self.sweep_at = 2 * self.known.len() + 256;
        }
        self.known.insert(Arc::clone(&stack));
        stack
    }

    /// Those that the stacks refer to.
    pub fn binaries(&self) -> &[Arc<Binary>] {
        &self.stacks.binaries.all
    }
}
