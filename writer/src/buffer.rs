//! A byte buffer that lends out the space past its end, so that an encoder can copy in fixed-size
//! blocks, without a bounds check for each, and keep only part of them.

use std::ops::{Deref, DerefMut};

/// Growable bytes.
#[derive(Debug, Default)]
pub struct Buffer {
    /// All initialized. The content is `space[..len]`.
    space: Vec<u8>,
    len: usize,
}

impl Buffer {
    /// The `N` bytes past the end. [`Buffer::advance`] keeps what was written there.
    #[inline(always)]
    pub fn spare<const N: usize>(&mut self) -> &mut [u8; N] {
        if self
            .space
            .get(self.len..)
            .is_none_or(|spare| spare.len() < N)
        {
            return self.grown_spare();
        }
        self.space[self.len..]
            .first_chunk_mut()
            .expect("just tested")
    }

    #[cold]
    fn grown_spare<const N: usize>(&mut self) -> &mut [u8; N] {
        self.grow(N);
        self.space[self.len..]
            .first_chunk_mut()
            .expect("just grown")
    }

    /// Keeps the first `count` bytes of the last [`Buffer::spare`].
    #[inline(always)]
    pub fn advance(&mut self, count: usize) {
        self.len += count;
        debug_assert!(self.len <= self.space.len());
    }

    /// Appends `bytes`.
    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        self.reserve(bytes.len());
        self.space[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }

    /// The length of the content.
    #[inline(always)]
    #[allow(clippy::len_without_is_empty, reason = "the slice has it")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Keeps the first `len` bytes.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    #[inline(always)]
    fn reserve(&mut self, count: usize) {
        if self.space.len() < self.len + count {
            self.grow(count);
        }
    }

    #[cold]
    fn grow(&mut self, count: usize) {
        self.space.resize(self.len + count + self.len / 8 + 256, 0);
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.space[..self.len]
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.space[..self.len]
    }
}

impl std::io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.put(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
