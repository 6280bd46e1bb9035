//! The process that is sampled.

#[derive(Clone, Copy)]
pub struct Target {
    pub pid: libc::pid_t,
    /// It is our child, which dies with us, and has yet to call `exec` when the sampler starts.
    pub is_child: bool,
}
