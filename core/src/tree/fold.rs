//! The rule that keeps recursion from growing a call tree.
//!
//! A call goes back to an ancestor of the same function, provided that no function joined the path
//! in between. So `a a a` is one node and `a b a b a` is three. Every node stands for stacks that hold
//! the same set of functions, which keeps each function's total exact.

/// Where a call belongs.
pub enum Place<N> {
    Ancestor(N),
    /// In a new node. It is `outermost` if the function is not on the path yet.
    New {
        outermost: bool,
    },
}

/// One node on the way from the caller to the root.
pub struct Step<N> {
    pub node: N,
    pub is_callee: bool,
    pub outermost: bool,
}

pub fn place<N>(lineage: impl Iterator<Item = Step<N>>) -> Place<N> {
    let mut same_functions = true;
    for step in lineage {
        match (step.is_callee, same_functions) {
            (true, true) => return Place::Ancestor(step.node),
            (true, false) => return Place::New { outermost: false },
            (false, _) => same_functions &= !step.outermost,
        }
    }
    Place::New { outermost: true }
}
