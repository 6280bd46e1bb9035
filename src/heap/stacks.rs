//! The stacks of samples.

use std::sync::Arc;

use ringtrace_stacks::inside::OwnStacks;
use ringtrace_stacks::{Binary, Unwound};
use ringtrace_writer::stack::{self, Origin};

pub(super) use ringtrace_core::os::own_stack::registers;

pub(super) use crate::names::Names;

pub(super) type Stack = Arc<Unwound>;

pub(super) struct Unwinder(Option<OwnStacks>);

impl Unwinder {
    pub const NEW: Self = Self(None);

    pub fn unwind(&mut self, registers: [u64; 3]) -> Option<Stack> {
        Some(self.0.get_or_insert_default().unwind(registers))
    }
}

/// Those that the stacks refer to.
#[derive(Clone)]
pub(super) struct Binaries(Vec<Arc<Binary>>);

impl Binaries {
    pub const NEW: Self = Self(Vec::new());

    pub fn follow(&mut self, unwinder: &Unwinder) {
        let all = unwinder.0.as_ref().map_or(&[][..], OwnStacks::binaries);
        self.0.extend_from_slice(&all[self.0.len()..]);
    }

    /// A stack as a trace holds it. The frames of `std` only say how the memory was allocated, and are left out.
    pub fn text(&self, stack: &Stack, names: &Names) -> String {
        names.with(stack, &self.0, |named| {
            let others = named
                .0
                .iter()
                .copied()
                .filter(|it| it.origin != Origin::System);
            stack::Stack(others.collect()).text()
        })
    }
}
