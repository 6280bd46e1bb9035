//! CPU samples from `perf_event_open`: the kernel copies a running thread's stack into a buffer for each CPU.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, RawFd};
use std::path::PathBuf;
use std::{fs, io};

use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter, SampleFlag};

use super::target::Target;
use crate::binary::Binaries;
use crate::procfs::{self, Region, word_in};
use crate::samples::Samples;
use crate::space::AddressSpace;
use crate::system::{check, nanos, read_clock, usable_cpus};
use crate::unwind::{End, Registers, Unwinder, Unwound};

/// The sizes to try for each CPU's buffer. A user may lock 516 KiB for each CPU, and `ulimit -l` more.
const BUFFER_BYTES: [usize; 5] = [4 << 20, 2 << 20, 1 << 20, 512 << 10, 256 << 10];
/// A sample has at most this much of a stack, and less where a buffer would hold fewer than `MIN_SAMPLES`.
const STACK_BYTES: usize = 32 << 10;
const MIN_SAMPLES: usize = 64;

/// Perf events miss too much once that is this many samples, and a fiftieth of those taken.
const FEW_MISSES: u64 = 16;
/// Each of these threads is expected to run long enough for many samples.
const POOL_THREADS: u64 = 128;

/// `PERF_EVENT_IOC_SET_OUTPUT`.
const SET_OUTPUT: u32 = 0x2405;
/// `PERF_REG_X86_BP`, `SP` and `IP`. A sample has them in this order.
const REGISTERS: u64 = 1 << 6 | 1 << 7 | 1 << 8;
/// `PERF_RECORD_MISC_CPUMODE_MASK`, `PERF_RECORD_MISC_KERNEL` and `PERF_RECORD_MISC_COMM_EXEC`.
const MODE: u16 = 7;
const KERNEL_MODE: u16 = 1;
const EXEC: u16 = 1 << 13;

pub struct PerfEvents {
    buffers: Vec<perf_event::Sampler>,
    /// For each CPU, one on each thread that there was at the start. Later threads inherit them.
    events: Vec<Counter>,
    period: u64,
    pub sees_kernel: bool,
    /// Those that may have earlier ones in another CPU's buffer: the time, the process, and what happened.
    pending: Vec<(u64, u32, PerfRecord)>,
    processes: HashMap<u32, Process>,
    unwinder: Unwinder,
    tally: Tally,
}

/// Numbers of records.
#[derive(Default)]
struct Tally {
    samples: u64,
    /// Samples whose stack was larger than its copy.
    cut: u64,
    lost: u64,
    throttled: u64,
    starts: u64,
    exits: u64,
}

enum PerfRecord {
    /// The registers and the bytes from the stack pointer on, unless there is no user code; and whether it is in the kernel.
    Sample(Option<(Registers, Vec<u8>)>, bool),
    Map(Region),
    Exec,
    /// A new process, or a new thread if the parent is the process itself.
    Fork {
        parent: u32,
    },
    ThreadExit,
}

#[derive(Default)]
struct Process {
    space: AddressSpace,
    /// Besides the first.
    more_threads: usize,
}

impl PerfEvents {
    pub fn open(target: Target, period: u64, binaries: &mut Binaries) -> io::Result<Self> {
        // Near this rate the kernel throttles an event, and its samples vanish.
        let limit = fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate");
        let limit = limit.ok().and_then(|text| text.trim().parse::<u64>().ok());
        let period = period.max(limit.map_or(0, |rate| 2_000_000_000 / rate.max(1)));
        let cpus = usable_cpus()?;
        let kinds = [true, false]
            .into_iter()
            .flat_map(|it| BUFFER_BYTES.map(|bytes| (it, bytes)));
        let mut attempts = kinds.map(|(sees_kernel, bytes)| {
            // These never count. They are ours, so that a buffer outlasts any thread of the program.
            let mut builder = builder(period, sees_kernel, bytes);
            let buffers = cpus
                .iter()
                .map(|&cpu| builder.one_cpu(cpu).build()?.sampled(bytes));
            Ok((buffers.collect::<io::Result<_>>()?, builder, sees_kernel))
        });
        let first: io::Result<_> = attempts.next().expect("there is a size");
        let (buffers, mut builder, sees_kernel) =
            first.or_else(|error| attempts.find(Result::is_ok).unwrap_or(Err(error)))?;
        let mut perf = Self {
            buffers,
            events: Vec::new(),
            period,
            sees_kernel,
            pending: Vec::new(),
            processes: HashMap::new(),
            unwinder: Unwinder::default(),
            tally: Tally::default(),
        };
        builder.inherit(true).enable_on_exec(target.is_child);
        for (pid, tids) in procfs::family(target.pid) {
            for &tid in &tids {
                match perf.follow(builder.observe_pid(tid), &cpus, target) {
                    Err(error)
                        if tid == target.pid || error.raw_os_error() == Some(libc::EMFILE) =>
                    {
                        return Err(error);
                    }
                    _ => {}
                }
            }
            if !target.is_child {
                let (space, more_threads) = (
                    AddressSpace::read(pid, binaries),
                    tids.len().saturating_sub(1),
                );
                perf.processes.insert(
                    pid.cast_unsigned(),
                    Process {
                        space,
                        more_threads,
                    },
                );
            }
        }
        Ok(perf)
    }

    /// Adds an event for each CPU: the kernel maps no buffer for an inherited event that covers them all.
    fn follow(
        &mut self,
        builder: &mut Builder<'_>,
        cpus: &[usize],
        target: Target,
    ) -> io::Result<()> {
        for (&cpu, buffer) in cpus.iter().zip(&self.buffers) {
            let mut event = builder.one_cpu(cpu).build()?;
            // SAFETY: the request takes a descriptor, and touches no memory.
            check(unsafe { libc::ioctl(event.as_raw_fd(), SET_OUTPUT as _, buffer.as_raw_fd()) })?;
            if !target.is_child {
                event.enable()?;
            }
            self.events.push(event);
        }
        Ok(())
    }

    /// Each can be read when its buffer is a quarter full.
    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.buffers.iter().map(AsRawFd::as_raw_fd)
    }

    /// Empties the buffers, which is quick, and says how many threads and processes have started since the last time.
    pub fn collect(&mut self) -> u64 {
        let starts = self.tally.starts;
        for buffer in &mut self.buffers {
            while let Some(record) = buffer.next_record() {
                let parsed = record.parse_record();
                self.tally.starts += u64::from(matches!(parsed, Ok(Record::Fork(_))));
                self.tally.exits += u64::from(matches!(parsed, Ok(Record::Exit(_))));
                match parsed {
                    Ok(Record::Lost(lost)) => self.tally.lost += lost.lost,
                    Ok(Record::Throttle(_)) => self.tally.throttled += 1,
                    Ok(parsed) => self.pending.extend(event(parsed, &record)),
                    Err(_) => self.tally.lost += 1,
                }
            }
        }
        self.tally.starts - starts
    }

    /// Takes in what has happened until now, in order.
    pub fn read(&mut self, samples: &mut Samples) {
        let now = nanos(read_clock(libc::CLOCK_MONOTONIC));
        self.collect();
        self.pending.sort_by_key(|(time, ..)| *time);
        let later = self.pending.partition_point(|(time, ..)| *time <= now);
        let later = self.pending.split_off(later);
        for (_, pid, event) in std::mem::replace(&mut self.pending, later) {
            self.apply(pid, event, samples);
        }
    }

    fn apply(&mut self, pid: u32, event: PerfRecord, samples: &mut Samples) {
        match event {
            PerfRecord::Sample(thread, in_kernel) => {
                let unknown = AddressSpace::default();
                let space = self.processes.get(&pid).map_or(&unknown, |it| &it.space);
                let unwound = match &thread {
                    Some((registers, stack)) => {
                        let word = &mut |address| word_in(stack, registers.sp, address);
                        self.unwinder
                            .unwind(*registers, word, space, &samples.binaries)
                    }
                    None => Unwound {
                        frames: Vec::new(),
                        end: End::UnknownCode,
                    },
                };
                // In a page fault the kernel may copy nothing at all.
                let has_copy = thread.is_some_and(|(_, stack)| !stack.is_empty());
                self.tally.cut += u64::from(unwound.end == End::Unreadable && has_copy);
                self.tally.samples += 1;
                let stack = samples.stack(&unwound, space, in_kernel);
                samples.add_cpu(stack, self.period);
            }
            PerfRecord::Map(region) => {
                let space = &mut self.processes.entry(pid).or_default().space;
                let binary = samples.binaries.mapped(pid.cast_signed(), &region);
                // `exec` maps the program before anything else.
                space.program = space.program.or(binary);
                space.map(&region, binary);
            }
            PerfRecord::Exec => _ = self.processes.insert(pid, Process::default()),
            PerfRecord::Fork { parent } if parent == pid => {
                self.processes.entry(pid).or_default().more_threads += 1;
            }
            PerfRecord::Fork { parent } => {
                let space = self.processes.get(&parent).map(|it| it.space.clone());
                let (space, more_threads) = (space.unwrap_or_default(), 0);
                self.processes.insert(
                    pid,
                    Process {
                        space,
                        more_threads,
                    },
                );
            }
            PerfRecord::ThreadExit => match self.processes.get_mut(&pid) {
                Some(process) if process.more_threads > 0 => process.more_threads -= 1,
                // The record of a new thread may be among the lost.
                _ if self.tally.lost > 0 && PathBuf::from(format!("/proc/{pid}")).exists() => {}
                _ => _ = self.processes.remove(&pid),
            },
        }
    }

    /// What perf events are missing so much of that the profile would be wrong, if anything.
    pub fn shortcoming(&self) -> Option<&'static str> {
        let tally = &self.tally;
        // A new thread runs for a whole period before its first sample, so each loses up to one.
        let short = tally.exits.max(tally.starts.saturating_sub(POOL_THREADS));
        let misses = [
            (short, "missed threads that are short or many"),
            (tally.cut, "cut off large stacks"),
            (tally.lost, "lost samples in a full buffer"),
            (tally.throttled, "were throttled by the kernel"),
        ];
        let is_much = misses.iter().map(|it| it.0).sum::<u64>() > FEW_MISSES + tally.samples / 50;
        misses.into_iter().max().filter(|_| is_much).map(|it| it.1)
    }
}

fn builder(period: u64, sees_kernel: bool, bytes: usize) -> Builder<'static> {
    let mut builder = Builder::new(Software::TASK_CLOCK);
    builder
        .exclude_kernel(!sees_kernel)
        .sample_period(period)
        .sample(SampleFlag::TID | SampleFlag::TIME | SampleFlag::REGS_USER | SampleFlag::STACK_USER)
        .sample_regs_user(REGISTERS)
        .sample_stack_user(STACK_BYTES.min(bytes / MIN_SAMPLES) as u32)
        .sample_id_all(true)
        .clockid(Clock::MONOTONIC)
        .mmap(true)
        .mmap2(true)
        .comm(true)
        .comm_exec(true)
        .task(true)
        .wakeup_watermark(bytes / 4);
    builder
}

fn event(parsed: Record<'_>, record: &perf_event::Record<'_>) -> Option<(u64, u32, PerfRecord)> {
    let (pid, event) = match parsed {
        Record::Sample(sample) => {
            let thread = sample.regs_user().and_then(|registers| {
                let [bp, sp, ip] = *registers.regs.first_chunk()?;
                Some((
                    Registers {
                        ip,
                        sp,
                        bp: Some(bp),
                    },
                    sample.stack_user()?.to_vec(),
                ))
            });
            let event = PerfRecord::Sample(thread, record.misc() & MODE == KERNEL_MODE);
            return Some((sample.time()?, sample.pid()?, event));
        }
        Record::Mmap2(map) => {
            let region = Region {
                start: map.addr,
                end: map.addr + map.len,
                offset: map.pgoff,
                inode: map.ino().unwrap_or(0),
                path: map.filename_os().into(),
            };
            (map.pid, PerfRecord::Map(region))
        }
        Record::Comm(comm) if record.misc() & EXEC != 0 => (comm.pid, PerfRecord::Exec),
        Record::Fork(fork) => (fork.pid, PerfRecord::Fork { parent: fork.ppid }),
        Record::Exit(exit) => (exit.pid, PerfRecord::ThreadExit),
        _ => return None,
    };
    // With these flags, every record but a sample ends in its time.
    let time = u64::from_ne_bytes(*record.to_contiguous().last_chunk()?);
    Some((time, pid, event))
}
