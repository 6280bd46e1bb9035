//! The samples so far, as a tree of addresses whose size does not grow with the length of the run.

use foldhash::HashMap;
use ringtrace_core::heap::Estimate;

use crate::binary::{Binaries, Binary};
use crate::space::AddressSpace;
use crate::unwind::{Address, End, Unwound};

/// With this many nodes in the tree, a new stack keeps only its innermost frames. With twice as many it
/// keeps one, so that the size of the code bounds the rest.
const MAX_NODES: usize = 200_000;
const SHORT_STACK: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Frame {
    Code(Address),
    /// The innermost frame of a sample in the kernel.
    Kernel,
    /// The outermost frame of a stack whose start is missing.
    Truncated,
    /// The outermost frame in a process that runs another binary than the one being profiled.
    Program(u32),
    /// The outermost frame in the dynamic loader, and the only one in the kernel when there is no user code.
    StartOrExit,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Weight {
    pub samples: u64,
    pub cpu_nanos: u64,
    pub wait_nanos: u64,
    /// The bytes that were allocated here and held at the heap's peak, and at the end.
    pub held: [Estimate; 2],
}

impl Weight {
    pub fn add(&mut self, other: Self) {
        self.samples += other.samples;
        self.cpu_nanos += other.cpu_nanos;
        self.wait_nanos += other.wait_nanos;
        (0..2).for_each(|at| self.held[at] += other.held[at]);
    }
}

/// A stack in [`Samples`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StackId(u32);

struct Node {
    caller: Option<StackId>,
    frame: Frame,
    weight: Weight,
}

#[derive(Default)]
pub struct Samples {
    pub(crate) binaries: Binaries,
    /// The binary that is being profiled.
    pub(crate) program: Option<u32>,
    nodes: Vec<Node>,
    edges: HashMap<(Option<StackId>, Frame), StackId>,
    /// The sums of the samples' CPU times, and of their squares.
    sums: [f64; 2],
}

impl Samples {
    /// The stack of a thread, which has no frames if it has no user code.
    pub(crate) fn stack(
        &mut self,
        unwound: &Unwound,
        space: &AddressSpace,
        in_kernel: bool,
    ) -> StackId {
        let (frames, end) = (&unwound.frames, unwound.end);
        if frames.is_empty() && in_kernel {
            return self.child(None, Frame::StartOrExit);
        }
        let outermost = frames
            .last()
            .map(|at| &*self.binaries.all[at.binary as usize]);
        let base = match space.program {
            Some(other) if space.program != self.program => Some(Frame::Program(other)),
            _ if end == End::ThreadStart => None,
            // The dynamic loader has no unwind table for its entry point.
            _ if outermost.is_some_and(Binary::is_loader) => Some(Frame::StartOrExit),
            _ => Some(Frame::Truncated),
        };
        self.intern(base, frames, in_kernel.then_some(Frame::Kernel))
    }

    /// The stack of `frames`, which are innermost first, between an outermost and an innermost frame.
    fn intern(&mut self, base: Option<Frame>, frames: &[Address], leaf: Option<Frame>) -> StackId {
        let path = |kept: usize| {
            let cut = (kept < frames.len()).then_some(Frame::Truncated);
            let code = frames.iter().take(kept).rev().copied().map(Frame::Code);
            base.or(cut).into_iter().chain(code).chain(leaf)
        };
        let kept = match self.nodes.len() / MAX_NODES {
            0 => &[usize::MAX][..],
            1 => &[usize::MAX, SHORT_STACK],
            _ => &[usize::MAX, SHORT_STACK, 1],
        };
        let known = kept.iter().find_map(|&kept| {
            path(kept).try_fold(None, |at, frame| {
                self.edges.get(&(at, frame)).copied().map(Some)
            })?
        });
        let shortest = path(kept[kept.len() - 1]);
        let stack = known.or_else(|| shortest.fold(None, |at, frame| Some(self.child(at, frame))));
        stack.expect("a whole stack has a frame, and any other has a base")
    }

    fn child(&mut self, caller: Option<StackId>, frame: Frame) -> StackId {
        *self.edges.entry((caller, frame)).or_insert_with(|| {
            self.nodes.push(Node {
                caller,
                frame,
                weight: Weight::default(),
            });
            StackId(self.nodes.len() as u32 - 1)
        })
    }

    /// Adds one sample, which stands for `nanos` of CPU time.
    pub(crate) fn add_cpu(&mut self, stack: StackId, nanos: u64) {
        self.sums[0] += nanos as f64;
        self.sums[1] += (nanos as f64).powi(2);
        let weight = &mut self.nodes[stack.0 as usize].weight;
        weight.samples += 1;
        weight.cpu_nanos += nanos;
    }

    /// The CPU time that a sample stands for. If they differ, it is that of equal samples which are as precise.
    pub fn period_nanos(&self) -> u64 {
        (self.sums[1] / self.sums[0]).round() as u64
    }

    pub(crate) fn add_wait(&mut self, stack: StackId, nanos: u64) {
        self.nodes[stack.0 as usize].weight.wait_nanos += nanos;
    }

    pub fn add(&mut self, stack: StackId, weight: Weight) {
        self.nodes[stack.0 as usize].weight.add(weight);
    }

    /// The file name of a [`Frame::Program`].
    pub fn program_name(&self, binary: u32) -> String {
        self.binaries.all[binary as usize].name()
    }

    /// Each stack that has any weight, with its frames innermost first.
    pub fn iter(&self) -> impl Iterator<Item = (impl Iterator<Item = Frame>, Weight)> {
        let has_weight = |node: &&Node| node.weight != Weight::default();
        self.nodes.iter().filter(has_weight).map(|node| {
            let caller = |node: &&Node| Some(&self.nodes[node.caller?.0 as usize]);
            let frames = std::iter::successors(Some(node), caller).map(|node| node.frame);
            (frames, node.weight)
        })
    }
}

#[test]
fn ever_new_stacks_keep_their_time_and_their_innermost_frame_in_bounded_memory() {
    let (mut samples, mut rng) = (Samples::default(), fastrand::Rng::with_seed(1));
    let mut innermost = [0; 30];
    for _ in 0..60_000 {
        let frame = |_| Address {
            binary: 0,
            address: rng.u64(..30),
        };
        let frames: Vec<_> = (0..20).map(frame).collect();
        innermost[frames[0].address as usize] += 1;
        let stack = samples.intern(None, &frames, None);
        samples.add_cpu(stack, 1);
    }
    assert!((2 * MAX_NODES..2 * MAX_NODES + 50).contains(&samples.nodes.len()));
    for (mut frames, weight) in samples.iter() {
        if let Some(Frame::Code(at)) = frames.next() {
            innermost[at.address as usize] -= weight.cpu_nanos;
        }
    }
    assert_eq!(innermost, [0; 30]);
}
