//! The command's side of the memory that the heap's samples come through.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::process::{self, Command};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memmap2::{MmapOptions, MmapRaw};
use ringtrace_stacks::memory_file;

#[path = "../../../runtime/heap/layout.rs"]
mod layout;
pub use layout::Message;
use layout::*;

pub struct SharedHeap {
    file: File,
    header: MmapRaw,
}

fn map<T>(file: &File, offset: usize) -> io::Result<MmapRaw> {
    MmapOptions::new()
        .offset(offset as u64)
        .len(size_of::<T>())
        .map_raw(file)
}

impl SharedHeap {
    /// Makes the memory, and tells `program` where it is.
    pub fn create(program: &mut Command) -> io::Result<Self> {
        let file = memory_file()?;
        file.set_len(offset_of(MAX_PROCESSES) as u64)?;
        let path = format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd());
        program.env(&*VARIABLE.to_string_lossy(), path);
        let this = Self {
            header: map::<Header>(&file, 0)?,
            file,
        };
        this.header()
            .command
            .store(process::id().cast_signed(), Relaxed);
        Ok(this)
    }

    pub fn header(&self) -> &Header {
        // SAFETY: the mapping has its size and alignment, and all of it is atomic.
        unsafe { &*self.header.as_ptr().cast() }
    }

    /// The index of each queue that is in use, and its process.
    pub fn owners(&self) -> impl Iterator<Item = (usize, i32)> {
        let owners = self.header().owners.iter().map(|it| it.load(Relaxed));
        owners.enumerate().filter(|it| it.1 != 0)
    }

    pub fn open(&self, index: usize) -> io::Result<Reader> {
        let memory = map::<Queue>(&self.file, offset_of(index))?;
        Ok(Reader {
            index,
            memory,
            end: 0,
        })
    }

    /// Clears the queue of a process that has ended, for another to take.
    pub fn release(&self, reader: Reader) {
        // SAFETY: nothing borrows the mapping, and zeroes are an empty queue.
        if unsafe {
            reader
                .memory
                .unchecked_advise(memmap2::UncheckedAdvice::Remove)
        }
        .is_ok()
        {
            self.header().owners[reader.index].store(0, Release);
        }
    }
}

/// A process that outlives the program must not wait for us.
impl Drop for SharedHeap {
    fn drop(&mut self) {
        self.header().command.store(0, Relaxed);
    }
}

pub struct Reader {
    index: usize,
    memory: MmapRaw,
    /// How far the program had written at the last look.
    end: u64,
}

impl Reader {
    fn queue(&self) -> &Queue {
        // SAFETY: the mapping has its size and alignment, and all of it is atomic or in a cell.
        unsafe { &*self.memory.as_ptr().cast() }
    }

    pub fn look(&mut self) {
        self.end = self.queue().written.0.load(Acquire);
    }

    /// Gives `take` the messages up to the last look, each with the copy of its stack, and then frees their room. Returns whether there were any.
    pub fn read(&mut self, take: impl FnOnce(&mut dyn Iterator<Item = (Message, &[u8])>)) -> bool {
        let queue = self.queue();
        let (mut at, end) = (queue.read.0.load(Relaxed), self.end);
        // More can only be damage.
        let has_any = (1..=QUEUE_BYTES).contains(&end.wrapping_sub(at));
        take(&mut std::iter::from_fn(|| {
            (has_any && at < end).then(|| {
                // SAFETY: the longest message fits at any position, and any bytes are valid for one. The program leaves these alone until they have been read.
                unsafe {
                    let place = queue
                        .bytes
                        .get()
                        .byte_add((at % QUEUE_BYTES) as usize)
                        .cast::<Message>();
                    let message = place.read_unaligned();
                    at = at.saturating_add(message.length());
                    let length = message.stack_bytes.min(MAX_STACK_BYTES) as usize;
                    (
                        message,
                        std::slice::from_raw_parts(place.add(1).cast(), length),
                    )
                }
            })
        }));
        queue.read.0.store(end, Release);
        has_any
    }
}
