//! CPU samples from `perf_event_open`: the kernel copies a running thread's stack into a buffer for each CPU.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::path::PathBuf;
use std::time::Duration;

use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, Clock, SampleFlag};
use ringtrace::__private::nanos;

use super::child::monotonic_nanos;
use crate::profile::Sampler;
use crate::sample::binaries::{AddressSpace, Mapping};
use crate::sample::stacks::Samples;
use crate::sample::unwind::{STACK_BYTES, Snapshot};

/// The sizes to try for each CPU's buffer. A user may lock 516 KiB for each CPU, and `ulimit -l` more.
const BUFFER_BYTES: [usize; 4] = [4 << 20, 2 << 20, 512 << 10, 128 << 10];

/// `PERF_REG_X86_BP`, `SP` and `IP`. A sample has them in this order.
const REGISTERS: u64 = 1 << 6 | 1 << 7 | 1 << 8;
/// `PERF_RECORD_MISC_CPUMODE_MASK`, `PERF_RECORD_MISC_KERNEL` and `PERF_RECORD_MISC_COMM_EXEC`.
const MODE: u16 = 7;
const KERNEL_MODE: u16 = 1;
const EXEC: u16 = 1 << 13;

pub struct PerfEvents {
    buffers: Vec<perf_event::Sampler>,
    period: u64,
    sees_kernel: bool,
    /// Those that may have earlier ones in another CPU's buffer: the time, the process, and what happened.
    pending: Vec<(u64, u32, Event)>,
    processes: HashMap<u32, Process>,
    lost: u64,
}

enum Event {
    Sample(Option<Snapshot>, bool),
    Map {
        start: u64,
        end: u64,
        offset: u64,
        path: PathBuf,
    },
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
    /// Events on this thread that are off, and that come on in a child when it calls `exec`.
    pub fn open(period: Duration) -> io::Result<Self> {
        let mut last_error = None;
        for sees_kernel in [true, false] {
            for bytes in BUFFER_BYTES {
                match open_buffers(nanos(period), sees_kernel, bytes) {
                    Ok(buffers) => {
                        return Ok(Self {
                            buffers,
                            period: nanos(period),
                            sees_kernel,
                            pending: Vec::new(),
                            processes: HashMap::new(),
                            lost: 0,
                        });
                    }
                    Err(error) => last_error = Some(error),
                }
            }
        }
        Err(last_error.expect("there was an attempt"))
    }

    /// Each can be read when its buffer is a quarter full.
    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.buffers.iter().map(AsRawFd::as_raw_fd)
    }

    /// Takes in what has happened until now, in order.
    pub fn read(&mut self, samples: &mut Samples) {
        let now = monotonic_nanos();
        for buffer in &mut self.buffers {
            while let Some(record) = buffer.next_record() {
                match record.parse_record() {
                    Ok(Record::Lost(lost)) => self.lost += lost.lost,
                    Ok(parsed) => self.pending.extend(event(parsed, &record)),
                    Err(_) => self.lost += 1,
                }
            }
        }
        self.pending.sort_by_key(|(time, ..)| *time);
        let later = self.pending.partition_point(|(time, ..)| *time <= now);
        let later = self.pending.split_off(later);
        for (_, pid, event) in std::mem::replace(&mut self.pending, later) {
            self.apply(pid, event, samples);
        }
    }

    fn apply(&mut self, pid: u32, event: Event, samples: &mut Samples) {
        match event {
            Event::Sample(thread, in_kernel) => {
                let unknown = AddressSpace::default();
                let space = self.processes.get(&pid).map_or(&unknown, |it| &it.space);
                let stack = samples.stack(thread.as_ref(), space, in_kernel);
                samples.add_cpu(stack, self.period);
            }
            Event::Map {
                start,
                end,
                offset,
                path,
            } => {
                let space = &mut self.processes.entry(pid).or_default().space;
                let binary = samples.binaries.find(&path);
                // `exec` maps the program before anything else.
                space.program = space.program.or(binary);
                space.map(
                    start,
                    Mapping {
                        end,
                        offset,
                        binary,
                    },
                );
            }
            Event::Exec => _ = self.processes.insert(pid, Process::default()),
            Event::Fork { parent } if parent == pid => {
                self.processes.entry(pid).or_default().more_threads += 1;
            }
            Event::Fork { parent } => {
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
            Event::ThreadExit => match self.processes.get_mut(&pid) {
                Some(process) if process.more_threads > 0 => process.more_threads -= 1,
                // The record of a new thread may be among the lost.
                _ if self.lost > 0 && PathBuf::from(format!("/proc/{pid}")).exists() => {}
                _ => _ = self.processes.remove(&pid),
            },
        }
    }

    /// Takes in the rest, and says which kind of sampler this was.
    pub fn finish(mut self, samples: &mut Samples, warnings: &mut Vec<String>) -> Sampler {
        self.read(samples);
        if self.lost > 0 {
            warnings.push(format!(
                "{} samples were lost because the kernel's buffer was full; try a lower --rate",
                self.lost
            ));
        }
        match self.sees_kernel {
            true => Sampler::PerfEvents,
            false => Sampler::PerfEventsUserOnly,
        }
    }
}

/// One for each CPU: the kernel maps no buffer for an inherited event that covers them all.
fn open_buffers(
    period: u64,
    sees_kernel: bool,
    bytes: usize,
) -> io::Result<Vec<perf_event::Sampler>> {
    let mut builder = Builder::new(Software::TASK_CLOCK);
    builder
        .inherit(true)
        .enable_on_exec(true)
        .exclude_kernel(!sees_kernel)
        .sample_period(period)
        .sample(SampleFlag::TID | SampleFlag::TIME | SampleFlag::REGS_USER | SampleFlag::STACK_USER)
        .sample_regs_user(REGISTERS)
        .sample_stack_user(STACK_BYTES as u32)
        .sample_id_all(true)
        .clockid(Clock::MONOTONIC)
        .mmap(true)
        .mmap2(true)
        .comm(true)
        .comm_exec(true)
        .task(true)
        .wakeup_watermark(bytes / 4);
    let cpus = super::procfs::online_cpus()?.into_iter();
    cpus.map(|cpu| builder.one_cpu(cpu).build()?.sampled(bytes))
        .collect()
}

fn event(parsed: Record<'_>, record: &perf_event::Record<'_>) -> Option<(u64, u32, Event)> {
    let (pid, event) = match parsed {
        Record::Sample(sample) => {
            let thread = sample.regs_user().and_then(|registers| {
                let [bp, sp, ip] = *registers.regs.first_chunk()?;
                let (bp, stack) = (Some(bp), sample.stack_user()?.to_vec());
                Some(Snapshot { ip, sp, bp, stack })
            });
            let event = Event::Sample(thread, record.misc() & MODE == KERNEL_MODE);
            return Some((sample.time()?, sample.pid()?, event));
        }
        Record::Mmap2(map) => {
            let (start, end, offset) = (map.addr, map.addr + map.len, map.pgoff);
            let path = map.filename_os().into();
            (
                map.pid,
                Event::Map {
                    start,
                    end,
                    offset,
                    path,
                },
            )
        }
        Record::Comm(comm) if record.misc() & EXEC != 0 => (comm.pid, Event::Exec),
        Record::Fork(fork) => (fork.pid, Event::Fork { parent: fork.ppid }),
        Record::Exit(exit) => (exit.pid, Event::ThreadExit),
        _ => return None,
    };
    // With these flags, every record but a sample ends in its time.
    let time = u64::from_ne_bytes(*record.to_contiguous().last_chunk()?);
    Some((time, pid, event))
}
