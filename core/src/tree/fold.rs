//! The rule that keeps recursion from growing a call tree.
//!
//! A call goes back to an ancestor of the same function, provided that no function joined the path
//! in between. So `a a a` is one node and `a b a b a` is three. All stacks that share a node hold
//! the same set of functions, which keeps each function's total exact.

/// The node that a call belongs in.
pub enum Target<N> {
    Ancestor(N),
    /// A new one. It is `outermost` if the function is not on the path yet.
    New {
        outermost: bool,
    },
}

/// Applies the rule to `ancestors`, which go from the caller to the root.
pub fn target<N: Copy>(
    ancestors: impl Iterator<Item = N>,
    is_callee: impl Fn(N) -> bool,
    is_outermost: impl Fn(N) -> bool,
) -> Target<N> {
    let mut same_functions = true;
    for node in ancestors {
        match (is_callee(node), same_functions) {
            (true, true) => return Target::Ancestor(node),
            (true, false) => return Target::New { outermost: false },
            (false, _) => same_functions &= !is_outermost(node),
        }
    }
    Target::New { outermost: true }
}
