//! The shared memory through which samples of the heap reach the command. The command and the runtime both compile this file.
//!
//! It is one sparse file, with a [`Header`] and then a [`Queue`] for each process.

use std::cell::UnsafeCell;
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};

/// Holds the file's path.
pub const VARIABLE: &CStr = c"RINGTRACE_HEAP";

pub const MAX_PROCESSES: usize = 1000;
pub const QUEUE_BYTES: u64 = 8 << 20;
/// The outer frames of a deeper stack are missing.
pub const MAX_STACK_BYTES: u64 = 256 << 10;

#[repr(C, align(4096))]
pub struct Header {
    /// The process that has each queue, or 0. The command stores the 0, with Release.
    pub owners: [AtomicI32; MAX_PROCESSES],
    /// The process that reads them, or 0 once it has stopped.
    pub command: AtomicI32,
    /// Some process got no queue.
    pub is_incomplete: AtomicBool,
    /// Some process has a `malloc` of its own, which its shared libraries call past ours.
    pub misses_libraries: AtomicBool,
    pub longest_period: AtomicU64,
}

#[repr(C, align(128))]
pub struct Position(pub AtomicU64);

/// A [`Message`] is at its position modulo `QUEUE_BYTES`, and may reach beyond that. Each position is stored with Release and loaded with Acquire.
#[repr(C, align(4096))]
pub struct Queue {
    pub written: Position,
    pub read: Position,
    pub bytes: UnsafeCell<[u8; (QUEUE_BYTES + MAX_STACK_BYTES) as usize + size_of::<Message>()]>,
}

/// Where a queue is in the file.
pub const fn offset_of(queue: usize) -> usize {
    size_of::<Header>() + queue * size_of::<Queue>()
}

/// The copy of its stack follows it. A process's first has no address, and its second waits until that has been read.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Message {
    pub address: u64,
    /// 0 if the sample at the address is being freed.
    pub period: u64,
    pub size: u64,
    /// The process's live bytes, with this allocation's.
    pub total: u64,
    pub registers: [u64; 3],
    pub stack_bytes: u64,
}

impl Message {
    /// The bytes that it takes in the queue.
    pub fn length(&self) -> u64 {
        (size_of::<Self>() as u64 + self.stack_bytes.min(MAX_STACK_BYTES)).next_multiple_of(64)
    }
}
