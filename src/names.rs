//! The process's symbols, which the threads' stacks and the heap's share. They are in memory while a stream needs them.

use std::sync::{Arc, Mutex, Weak};

use ringtrace_stacks::symbols::Namer;
use ringtrace_stacks::{Binary, Unwound};
use ringtrace_writer::stack::Stack;

use crate::os::{PerProcess, lock};

pub(crate) struct Names(Arc<Mutex<Namer>>);

impl Names {
    pub fn shared() -> Self {
        static CURRENT: PerProcess<Mutex<Weak<Mutex<Namer>>>> = PerProcess::new(Mutex::default);
        let mut current = lock(CURRENT.get());
        let namer = current.upgrade().unwrap_or_default();
        *current = Arc::downgrade(&namer);
        Self(namer)
    }

    /// `binaries` are those that the stack was unwound with. The first stack in a binary takes long.
    pub fn with<T>(
        &self,
        stack: &Unwound,
        binaries: &[Arc<Binary>],
        use_it: impl FnOnce(&Stack<'_>) -> T,
    ) -> T {
        use_it(&lock(&self.0).name(stack, binaries))
    }
}
