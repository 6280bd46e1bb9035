//! Takes the place of stacks without the feature, and on other systems.

/// It has no values.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Stack {}

pub(super) struct Names;

impl Names {
    pub fn shared() -> Self {
        Self
    }
}

pub(super) fn registers() -> [u64; 3] {
    [0; 3]
}

pub(super) struct Unwinder;

impl Unwinder {
    pub const NEW: Self = Self;

    pub fn unwind(&mut self, _: [u64; 3]) -> Option<Stack> {
        None
    }
}

#[derive(Clone)]
pub(super) struct Binaries;

impl Binaries {
    pub const NEW: Self = Self;

    pub fn follow(&mut self, _: &Unwinder) {}

    pub fn text(&self, stack: &Stack, _: &Names) -> String {
        match *stack {}
    }
}
