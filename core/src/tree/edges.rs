//! The hash table that leads from a caller's node and a callee to the callee's node.

use std::panic::Location;
use std::ptr;

use super::arena::Arena;
use super::node::{Label, Node};
use crate::site::Site;

const HASH_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
const FIRST_SIZE: usize = 256;

/// The function or span that a call enters.
#[derive(Clone, Copy, Debug)]
pub enum Callee<'a> {
    Site(&'static Site),
    /// A name and its caller's location, as `span(name)` has.
    Static(&'static str, &'static Location<'static>),
    /// A name made at run time.
    Named(&'a str, &'static Site),
}

impl<'a> Callee<'a> {
    /// A site's address, which is even and unique, or else an odd hash.
    #[inline(always)]
    fn key(self) -> usize {
        let mix =
            |hash: u64, word: u64| (hash.rotate_left(23) ^ word).wrapping_mul(HASH_MULTIPLIER);
        let hash = match self {
            Self::Site(site) => return ptr::from_ref(site).addr(),
            Self::Static(name, at) => mix(
                ptr::from_ref(at).addr() as u64,
                name.as_ptr().addr().wrapping_add(name.len()) as u64,
            ),
            Self::Named(name, site) => {
                let words = name.as_bytes().chunks(8);
                words
                    .map(|word| word.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
                    .fold(ptr::from_ref(site).addr() as u64, mix)
            }
        };
        (hash ^ hash >> 32) as usize | 1
    }

    /// Whether `node`, found under this callee's key, is really its node.
    #[inline(always)]
    fn matches(self, node: &Node) -> bool {
        let same = |a: &str, b: &str| ptr::eq(a, b) || a == b;
        let label = node.label;
        match self {
            Self::Site(_) => true,
            Self::Static(name, at) => {
                same(label.name, name) && label.line == at.line() && same(label.file, at.file())
            }
            Self::Named(name, site) => {
                label.site == ptr::from_ref(site).addr() && label.name == name
            }
        }
    }

    pub(super) fn name(self) -> &'a str {
        match self {
            Self::Site(site) => site.name,
            Self::Static(name, _) => name,
            Self::Named(name, _) => name,
        }
    }

    /// A label in `arena`, which also gets a copy of a run-time name.
    pub(super) fn label(self, arena: &mut Arena) -> Option<&'static Label> {
        let at_site = |site: &'static Site| (site.file, site.line, ptr::from_ref(site).addr());
        let (name, (file, line, site)) = match self {
            Self::Site(site) => (site.name, at_site(site)),
            Self::Static(name, at) => (name, (at.file(), at.line(), 0)),
            Self::Named(name, site) => (arena.alloc_str(name)?, at_site(site)),
        };
        arena.alloc(Label {
            name,
            file,
            line,
            site,
        })
    }

    /// The same location under another name.
    pub(super) fn renamed(self, name: &'static str) -> Self {
        match self {
            Self::Site(site) | Self::Named(_, site) => Self::Named(name, site),
            Self::Static(_, at) => Self::Static(name, at),
        }
    }
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Edge {
    /// The caller's address; 0 on the edge that leads to a function's own node.
    from: usize,
    key: usize,
    to: Option<&'static Node>,
}

/// Open addressing with linear probing. The size is 0 or a power of two, and at most half is used.
#[derive(Default)]
pub(super) struct Edges {
    slots: &'static mut [Edge],
    used: usize,
}

impl Edges {
    /// The slots where an edge may be, in order, without end unless the table is empty.
    #[inline(always)]
    fn probe(&self, from: usize, key: usize) -> impl Iterator<Item = (usize, &Edge)> {
        let hash = (from.wrapping_add(key) as u64).wrapping_mul(HASH_MULTIPLIER) >> 40;
        let mask = self.slots.len().wrapping_sub(1);
        (hash as usize..)
            .map_while(move |index| Some((index & mask, self.slots.get(index & mask)?)))
    }

    #[inline(always)]
    pub fn find(&self, from: Option<&Node>, callee: Callee) -> Option<&'static Node> {
        let (from, key) = (address(from), callee.key());
        for (_, edge) in self.probe(from, key) {
            let to = edge.to?;
            if edge.key == key && edge.from == from && callee.matches(to) {
                return Some(to);
            }
        }
        None
    }

    /// Adds an edge that is not there yet. `None` when memory has run out.
    pub fn insert(
        &mut self,
        from: Option<&Node>,
        callee: Callee,
        to: &'static Node,
        arena: &mut Arena,
    ) -> Option<()> {
        if self.used * 2 >= self.slots.len() {
            let size = (self.slots.len() * 2).max(FIRST_SIZE);
            let slots = arena.alloc_slice(size, |_| Edge::default())?;
            let old = std::mem::replace(&mut self.slots, slots).iter();
            old.copied()
                .filter(|edge| edge.to.is_some())
                .for_each(|edge| self.put(edge));
        }
        self.used += 1;
        self.put(Edge {
            from: address(from),
            key: callee.key(),
            to: Some(to),
        });
        Some(())
    }

    fn put(&mut self, edge: Edge) {
        let vacant = (self.probe(edge.from, edge.key)).find(|(_, slot)| slot.to.is_none());
        if let Some((index, _)) = vacant {
            self.slots[index] = edge;
        }
    }
}

#[inline(always)]
fn address(node: Option<&Node>) -> usize {
    node.map_or(0, |node| ptr::from_ref(node).addr())
}
