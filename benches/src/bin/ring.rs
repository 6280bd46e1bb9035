//! The same spans through our ring and through `rtrb`, with a thread that reads them.
//! `docs/performance.md` has the method.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use record::ring::words::{self, Memory};
use record::ring::{Pool, RingConfig};
use record::slot::Slot;
use ringtrace_benches::{quantile, ticks};

// The ring is private to its crate, so its source is compiled here, with the modules that it imports.
#[allow(dead_code)]
#[path = "../../../core/src/os"]
mod os {
    mod pages;
    pub(crate) use {pages::Pages, pages::discard_pages, ringtrace_core::os::lock};
}
#[allow(dead_code, unused_imports)]
#[path = "../../../core/src/record"]
mod record {
    pub mod ring;
    pub mod slot;
    pub use ringtrace::{DEFAULT_BUFFER_LIMIT, DEFAULT_MEMORY_LIMIT, MAX_TRACKS};
}
#[allow(dead_code, unused_imports)]
#[path = "../../../core/src/sync.rs"]
mod sync;

const CAPACITY: usize = 65_536;
/// The records that the collector takes at a time.
const CHUNK: usize = 1024;
/// The spans of a burst. They fit in an empty ring.
const SPANS: u64 = 10_000;
const ROUNDS: usize = 1000;

/// The recording end of a ring.
trait Writer {
    /// Publishes the records together, if `reserved` more would fit after them.
    fn begin<const ARGS: usize>(&mut self, head: Slot, args: [Slot; ARGS], reserved: usize)
    -> bool;
    /// Publishes a record for which room was reserved.
    fn end(&mut self, end: Slot);
    fn is_empty(&self) -> bool;
}

/// The collecting end of a ring.
trait Reader: Send {
    fn len(&self) -> usize;
    /// Reads and releases `count` records, and returns their checksum.
    fn take(&mut self, count: usize, scratch: &mut Vec<Slot>) -> u64;
}

/// Every word is read. The second, which holds the time, is not in the sum.
fn checksum(slots: &[Slot]) -> u64 {
    let (mut sum, mut times) = (0, 0);
    for Slot([tag, time, name, value]) in slots {
        sum += tag + name + value;
        times ^= time;
    }
    black_box(times);
    sum
}

/// Our ring, with the room check of `Recorder`.
struct Ours<M> {
    ring: words::Producer<M>,
    /// The ring's count at which it is full, as far as is known.
    limit: u64,
}

impl<M: Memory> Ours<M> {
    #[cold]
    fn begin_slowly(&mut self, head: Slot, args: &[Slot], need: usize) -> bool {
        let free = self.ring.make_room(need);
        self.limit = self.ring.count() + free as u64;
        if free >= need {
            self.ring.put(head);
            args.iter().for_each(|&arg| self.ring.put(arg));
            self.ring.publish();
        }
        free >= need
    }
}

impl<M: Memory> Writer for Ours<M> {
    #[inline(always)]
    fn begin<const ARGS: usize>(
        &mut self,
        head: Slot,
        args: [Slot; ARGS],
        reserved: usize,
    ) -> bool {
        let need = 1 + ARGS + reserved;
        if self.ring.count() + need as u64 <= self.limit
            && self
                .ring
                .try_write(1 + ARGS, |cursor| {
                    cursor.put(head);
                    args.into_iter().for_each(|arg| cursor.put(arg));
                })
                .is_some()
        {
            self.ring.publish();
            return true;
        }
        // Copies, so that only this path needs the records on the stack.
        self.begin_slowly(Slot(head.0), &args.map(|arg| Slot(arg.0)), need)
    }

    #[inline(always)]
    fn end(&mut self, end: Slot) {
        self.ring.put(end);
        self.ring.publish();
    }

    fn is_empty(&self) -> bool {
        self.ring.memory().head().load(Ordering::Acquire) == self.ring.count()
    }
}

impl<M: Memory + Send> Reader for words::Consumer<M> {
    fn len(&self) -> usize {
        self.unread()
    }

    fn take(&mut self, mut count: usize, scratch: &mut Vec<Slot>) -> u64 {
        let mut sum = 0;
        while count > 0 {
            let slots = self.peek(1, count, scratch);
            (sum, count) = (sum + checksum(slots), count - slots.len());
            self.advance(slots.len());
        }
        self.release();
        sum
    }
}

/// The ring's own prefetch, for an address in rtrb's buffer.
#[inline(always)]
fn prefetch(record: *const Slot) {
    #[cfg(target_arch = "x86_64")]
    {
        // SAFETY: a prefetch changes nothing and never faults, whatever the address.
        unsafe {
            std::arch::asm!("prefetchw [{} + 1024]", in(reg) record, options(nostack, readonly, preserves_flags));
        }
    }
    let _ = record;
}

/// rtrb by chunks. Asking for the reserved records too, and committing fewer, makes its room check the only one.
struct Chunks(rtrb::Producer<Slot>);

impl Writer for Chunks {
    #[inline(always)]
    fn begin<const ARGS: usize>(
        &mut self,
        head: Slot,
        args: [Slot; ARGS],
        reserved: usize,
    ) -> bool {
        let Ok(mut chunk) = self.0.write_chunk_uninit(1 + ARGS + reserved) else {
            return false;
        };
        let (front, back) = chunk.as_mut_slices();
        prefetch(front.as_ptr().cast());
        if let Some([first, rest @ ..]) = front.get_mut(..1 + ARGS) {
            first.write(head);
            for index in 0..ARGS {
                prefetch(rest[index].as_ptr());
                rest[index].write(args[index]);
            }
        } else {
            std::hint::cold_path();
            for (to, from) in front
                .iter_mut()
                .chain(back)
                .zip([head].into_iter().chain(args))
            {
                to.write(from);
            }
        }
        // SAFETY: the first `1 + ARGS` records of the chunk have just been written.
        unsafe { chunk.commit(1 + ARGS) };
        true
    }

    #[inline(always)]
    fn end(&mut self, end: Slot) {
        self.begin(end, [], 0);
    }

    fn is_empty(&self) -> bool {
        self.0.slots() == CAPACITY
    }
}

/// rtrb by `push` for single records. `push` gives no address, so this counts along for the prefetch.
struct Pushes {
    ring: Chunks,
    start: *const Slot,
    count: usize,
}

impl Writer for Pushes {
    #[inline(always)]
    fn begin<const ARGS: usize>(
        &mut self,
        head: Slot,
        args: [Slot; ARGS],
        reserved: usize,
    ) -> bool {
        if ARGS == 0 && self.ring.0.cached_slots() > reserved {
            self.end(head);
            return true;
        }
        let begun = self.ring.begin(head, args, reserved);
        if begun {
            self.count += 1 + ARGS;
        }
        begun
    }

    #[inline(always)]
    fn end(&mut self, end: Slot) {
        prefetch(self.start.wrapping_add(self.count % CAPACITY));
        self.count += 1;
        let _ = self.ring.0.push(end);
    }

    fn is_empty(&self) -> bool {
        self.ring.is_empty()
    }
}

impl Reader for rtrb::Consumer<Slot> {
    fn len(&self) -> usize {
        self.slots()
    }

    fn take(&mut self, count: usize, _: &mut Vec<Slot>) -> u64 {
        let chunk = self.read_chunk(count).expect("published records");
        let (front, back) = chunk.as_slices();
        let sum = checksum(front) + checksum(back);
        chunk.commit_all();
        sum
    }
}

/// Records one burst into an empty ring, and returns the nanoseconds a span.
#[inline(never)]
fn burst<const CLOCK: bool, const ARGS: usize>(writer: &mut impl Writer) -> f64 {
    while !writer.is_empty() {
        thread::yield_now();
    }
    // As in a program, the state is in memory, and other code may run between two events.
    let mut reserved_ends = 0;
    let (writer, reserved_ends) = black_box((writer, &mut reserved_ends));
    let now = |number| if CLOCK { ticks() } else { number };
    let start = Instant::now();
    for number in 0..SPANS {
        let (head, arg) = (Slot([1, now(number), 2, 3]), Slot([4, 0, 5, number]));
        assert!(writer.begin(head, [arg; ARGS], *reserved_ends + 1));
        *reserved_ends += 1;
        black_box(());
        *reserved_ends -= 1;
        writer.end(Slot([6, now(number), 0, number]));
        black_box(());
    }
    start.elapsed().as_nanos() as f64 / SPANS as f64
}

/// Empties the rings, with a short sleep after each pass, until `done`. For each ring it returns the checksum,
/// and the nanoseconds a record of each pass that had a whole chunk.
fn read(mut readers: [&mut dyn Reader; 3], done: &AtomicBool) -> [(u64, Vec<f64>); 3] {
    let mut results = [(); 3].map(|()| (0, Vec::new()));
    let mut scratch = Vec::new();
    loop {
        // Acquire: the last pass sees every record.
        let last = done.load(Ordering::Acquire);
        for (reader, (sum, times)) in readers.iter_mut().zip(&mut results) {
            let (len, start) = (reader.len(), Instant::now());
            for taken in (0..len).step_by(CHUNK) {
                *sum += reader.take(CHUNK.min(len - taken), &mut scratch);
            }
            if len >= CHUNK {
                times.push(start.elapsed().as_nanos() as f64 / len as f64);
            }
        }
        if last {
            return results;
        }
        thread::sleep(Duration::from_micros(50));
    }
}

fn row<const CLOCK: bool, const ARGS: usize>() {
    let pool = Box::leak(Box::new(Pool::new()));
    let (ring, mut ours_reader) = RingConfig::in_memory(CAPACITY)
        .make(1, pool)
        .expect("a ring");
    let mut ours = Ours { ring, limit: 0 };
    let (ring, mut chunks_reader) = rtrb::RingBuffer::new(CAPACITY);
    let mut chunks = Chunks(ring);
    let (mut ring, mut pushes_reader) = rtrb::RingBuffer::new(CAPACITY);
    let mut first = ring.write_chunk_uninit(1).expect("an empty ring");
    let start = first.as_mut_slices().0.as_ptr().cast();
    let mut pushes = Pushes {
        ring: Chunks(ring),
        start,
        count: 0,
    };

    let done = AtomicBool::new(false);
    let mut bursts = [(); 3].map(|()| Vec::new());
    let passes = thread::scope(|scope| {
        let reader = scope.spawn(|| {
            read(
                [&mut ours_reader, &mut chunks_reader, &mut pushes_reader],
                &done,
            )
        });
        // The rounds go through all six orders, so that no ring always follows the same one.
        let mut order = [0, 1, 2];
        for round in 0..ROUNDS {
            order.swap(round % 2, 2);
            for which in order {
                bursts[which].push(match which {
                    0 => burst::<CLOCK, ARGS>(&mut ours),
                    1 => burst::<CLOCK, ARGS>(&mut chunks),
                    _ => burst::<CLOCK, ARGS>(&mut pushes),
                });
            }
        }
        done.store(true, Ordering::Release);
        reader.join().expect("the reader")
    });
    let a_burst: u64 = (0..SPANS)
        .map(|number| 12 + number + ARGS as u64 * (9 + number))
        .sum();
    assert!(
        passes
            .iter()
            .all(|(sum, _)| *sum == a_burst * ROUNDS as u64)
    );

    // rtrb gets the better of its two ways in each column.
    let cells = |times: &[Vec<f64>; 3], share| {
        let [ours, chunks, pushes] = times.clone().map(|times| quantile(times, share));
        let rtrb = chunks.min(pushes);
        format!("{ours:.1} | {rtrb:.1} | {:.2}", rtrb / ours)
    };
    let word = |on| if on { "yes" } else { "no" };
    println!(
        "| {} | {ARGS} | {} | {} | {} |",
        word(CLOCK),
        cells(&bursts, 0.0),
        cells(&bursts, 0.5),
        cells(&passes.map(|(_, times)| times), 0.5),
    );
}

fn main() {
    println!(
        "| Clock | Arguments | Best: ours | rtrb | Ratio | Median: ours | rtrb | Ratio | Reading: ours | rtrb | Ratio |\n\
         |---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|"
    );
    row::<true, 0>();
    row::<true, 2>();
    row::<false, 0>();
    row::<false, 2>();
}
