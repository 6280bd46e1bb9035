//! This process's way to the command. A full queue makes the program wait, so no sample is lost.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::{process, ptr};

use crate::from_core::heap::countdown::{self, Pause};
use crate::from_core::os::own_stack;
use crate::layout::*;
use crate::{libc, malloc, total};

/// These two are set before there is a second thread. The path is a copy, since a program may overwrite its environment.
static HEADER: AtomicPtr<Header> = AtomicPtr::new(ptr::null_mut());
static PATH: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());
/// Null until the process's first message. It is read and written under the lock.
static QUEUE: AtomicPtr<Queue> = AtomicPtr::new(ptr::null_mut());
/// Taken with Acquire and given up with Release. A forked child must be able to break it, which rules out a `Mutex`.
static IS_LOCKED: AtomicBool = AtomicBool::new(false);

/// System calls. Those of libc would let `pthread_cancel` end a thread within `malloc`.
const OPENAT: i64 = 257;
const CLOSE: i64 = 3;
const NANOSLEEP: i64 = 35;

thread_local! {
    /// The handlers of shared libraries run in between ours, and must not reach the parent's queue from the child.
    static FORKING: Cell<Option<ManuallyDrop<Pause>>> = const { Cell::new(None) };
    static IS_FIRST_THREAD: Cell<bool> = const { Cell::new(false) };
    static PROVEN: Cell<u64> = const { Cell::new(u64::MAX) };
}

/// Runs as the program loads. Without the command's variable it does nothing.
///
/// # Safety
///
/// It is called once, while the process has one thread.
pub unsafe extern "C" fn start() {
    let _pause = Pause::begin();
    // SAFETY: the name ends in a NUL, and so does what `getenv` finds. No other thread changes the environment.
    let path = unsafe {
        libc::getenv(VARIABLE.as_ptr())
            .as_ref()
            .map(|it| libc::strdup(it))
    };
    PATH.store(path.unwrap_or_default().cast(), Relaxed);
    if let Some(header) = map(0) {
        HEADER.store(header, Relaxed);
        if let Some(header) = self::header() {
            header
                .misses_libraries
                .fetch_or(malloc::misses_libraries(), Relaxed);
        }
        IS_FIRST_THREAD.set(true);
        total::start();
        libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_forked_child));
        libc::atexit(at_exit);
    }
}

extern "C" fn before_fork() {
    FORKING.set(Pause::begin().map(ManuallyDrop::new));
}

extern "C" fn after_fork() {
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}

/// The command ignores the `free` of a sample that the child has inherited.
extern "C" fn in_forked_child() {
    QUEUE.store(ptr::null_mut(), Relaxed);
    IS_LOCKED.store(false, Relaxed);
    total::reset();
    // Or all children would take their first sample at the same byte.
    countdown::forget();
    after_fork();
}

/// The command can find a library that was loaded a moment ago only while the process lasts.
extern "C" fn at_exit() {
    // SAFETY: a queue is never unmapped.
    if let Some(queue) = unsafe { QUEUE.load(Relaxed).as_ref() } {
        wait_until_read(queue, queue.written.0.load(Relaxed));
    }
}

fn sleep(micros: usize) {
    let time = [0, micros * 1000];
    // SAFETY: that is a `timespec`.
    unsafe {
        own_stack::syscall(
            NANOSLEEP,
            [time.as_ptr().expose_provenance(), 0, 0, 0, 0, 0],
        )
    };
}

fn map<T>(offset: usize) -> Option<*mut T> {
    let (path, flags) = (
        PATH.load(Relaxed).expose_provenance(),
        libc::O_RDWR_CLOEXEC as usize,
    );
    // SAFETY: the path is absolute and a C string, or else null, which the kernel refuses. The descriptor and the mapping are new.
    unsafe {
        let file = usize::try_from(own_stack::syscall(OPENAT, [0, path, flags, 0, 0, 0])).ok()?;
        let (access, bytes) = (libc::PROT_READ_WRITE, size_of::<T>());
        let start = libc::mmap(
            ptr::null_mut(),
            bytes,
            access,
            libc::MAP_SHARED,
            file as i32,
            offset as i64,
        );
        own_stack::syscall(CLOSE, [file, 0, 0, 0, 0, 0]);
        (start != libc::MAP_FAILED).then(|| start.cast())
    }
}

/// This process sends nothing more.
fn give_up(header: &Header) {
    header.is_incomplete.store(true, Relaxed);
    HEADER.store(ptr::null_mut(), Relaxed);
}

/// `None` unless a command reads.
fn header() -> Option<&'static Header> {
    // SAFETY: it is never unmapped, and any bytes that the command stores are valid for it.
    unsafe { HEADER.load(Relaxed).as_ref() }.filter(|it| it.command.load(Relaxed) != 0)
}

pub(crate) fn is_open() -> bool {
    header().is_some()
}

/// `None` if the command has stopped reading.
fn wait_until_read(queue: &Queue, position: u64) -> Option<()> {
    while queue.read.0.load(Acquire) < position {
        let header = header()?;
        if libc::is_gone(header.command.load(Relaxed)) {
            give_up(header);
        }
        sleep(100);
    }
    Some(())
}

/// Gets the process a queue, and waits until the command has read its mappings.
fn claim(header: &Header) -> Option<&'static Queue> {
    let pid = process::id().cast_signed();
    let mut owners = header.owners.iter();
    let index = owners.position(|it| it.compare_exchange(0, pid, Acquire, Relaxed).is_ok());
    let Some(queue) = index.and_then(|index| map::<Queue>(offset_of(index))) else {
        give_up(header);
        return None;
    };
    QUEUE.store(queue, Relaxed);
    // SAFETY: it is never unmapped, and the command has cleared it.
    let queue = unsafe { &*queue };
    push(queue, Message::default())?;
    wait_until_read(queue, 1).map(|()| queue)
}

/// The message's stack is that of a caller, and the caller has the lock.
fn push(queue: &Queue, message: Message) -> Option<()> {
    let start = queue.written.0.load(Relaxed);
    let end = start + message.length();
    wait_until_read(queue, end.saturating_sub(QUEUE_BYTES))?;
    // SAFETY: the queue has room for the longest message at any position, and the command is done with these bytes.
    unsafe {
        let place = queue
            .bytes
            .get()
            .byte_add((start % QUEUE_BYTES) as usize)
            .cast::<Message>();
        place.write(message);
        own_stack::copy(
            message.registers[1],
            place.add(1).cast(),
            message.stack_bytes as usize,
        );
    }
    queue.written.0.store(end, Release);
    Some(())
}

/// Adds the total to a message, and the stack to one that has a period. The total gets its `change` under the lock, so that no
/// other message has these bytes while the command lacks the sample.
#[inline(never)]
pub(crate) fn send(mut message: Message, change: isize) {
    let Some(header) = header() else { return };
    let _pause = Pause::begin();
    // SAFETY: it points to this thread's `errno`.
    let errno = unsafe { *libc::__errno_location() };
    if message.period > 0 {
        message.registers = own_stack::registers();
        let (sp, mut proven) = (message.registers[1], PROVEN.get());
        let depth = own_stack::depth(
            sp,
            own_stack::first_top(),
            IS_FIRST_THREAD.get(),
            &mut proven,
        );
        message.stack_bytes = depth.min(MAX_STACK_BYTES);
        PROVEN.set(proven);
        if message.period > header.longest_period.load(Relaxed) {
            header.longest_period.fetch_max(message.period, Relaxed);
        }
    }
    for tries in 0_u64.. {
        match tries {
            _ if !IS_LOCKED.load(Relaxed) && !IS_LOCKED.swap(true, Acquire) => break,
            ..100 => std::hint::spin_loop(),
            _ => sleep(20),
        }
    }
    total::add(change.max(0));
    message.total = total::get();
    total::add(change.min(0));
    // SAFETY: a queue is never unmapped.
    let queue = unsafe { QUEUE.load(Relaxed).as_ref() };
    (queue.or_else(|| claim(header))).and_then(|queue| push(queue, message));
    IS_LOCKED.store(false, Release);
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
}
