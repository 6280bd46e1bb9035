//! What `/proc` tells about a process, without disturbing it.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use libc::pid_t;

use crate::kept_file::KeptFile;

/// A thread's totals from the scheduler. They stand still while it is blocked.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Schedstat {
    pub running_nanos: u64,
    pub runnable_nanos: u64,
    turns: u64,
}

impl Schedstat {
    pub fn busy_nanos(self) -> u64 {
        self.running_nanos + self.runnable_nanos
    }
}

pub enum State {
    /// On a CPU, or waiting for one.
    Running,
    Blocked {
        sp: u64,
        ip: u64,
        /// The number of its system call and the first argument. A thread in a page fault has none.
        call: Option<(i64, u64)>,
    },
}

pub fn threads(pid: pid_t) -> io::Result<Vec<pid_t>> {
    let names = KeptFile::list(format!("/proc/{pid}/task"))?;
    Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
}

/// One short file of a thread.
fn read(tid: pid_t, name: &str) -> io::Result<String> {
    let mut bytes = [0; 8192];
    let length =
        KeptFile::open(format!("/proc/{tid}/task/{tid}/{name}"))?.read_at(&mut bytes, 0)?;
    Ok(String::from_utf8_lossy(&bytes[..length]).into())
}

pub fn name(tid: pid_t) -> Option<String> {
    Some(read(tid, "comm").ok()?.trim_end_matches('\n').into())
}

pub fn children(tid: pid_t) -> Vec<pid_t> {
    let text = read(tid, "children").unwrap_or_default();
    // Each id has a space after it, unless the end of the buffer has cut it.
    let ids = text.split_inclusive(' ');
    ids.filter_map(|id| id.strip_suffix(' ')?.parse().ok())
        .collect()
}

/// A process and all its descendants, each with its threads.
pub fn family(pid: pid_t) -> Vec<(pid_t, Vec<pid_t>)> {
    let (mut found, mut pending) = (Vec::new(), vec![pid]);
    while let Some(pid) = pending.pop() {
        let tids = threads(pid).unwrap_or_default();
        pending.extend(tids.iter().flat_map(|&tid| children(tid)));
        found.push((pid, tids));
    }
    found
}

/// The fields of a process's `stat` from the third on, which is its state. The name before it may hold anything.
fn stat(pid: pid_t) -> Vec<String> {
    let bytes = KeptFile::read(format!("/proc/{pid}/stat")).unwrap_or_default();
    let fields = bytes
        .rsplit(|&byte| byte == b')')
        .next()
        .unwrap_or_default();
    let fields = String::from_utf8_lossy(fields);
    fields.split_whitespace().map(String::from).collect()
}

/// By a signal, or by its tracer.
pub fn is_stopped(pid: pid_t) -> bool {
    stat(pid)
        .first()
        .is_some_and(|state| state.eq_ignore_ascii_case("T"))
}

/// Whether it has not called `exec` since its fork.
pub fn is_forked(pid: pid_t) -> bool {
    let flags = stat(pid).get(6).and_then(|it| it.parse::<i32>().ok());
    flags.is_some_and(|it| it & libc::PF_FORKNOEXEC != 0)
}

/// A process, its parent, and so on.
fn ancestors(pid: pid_t) -> impl Iterator<Item = pid_t> {
    std::iter::successors(Some(pid), |&pid| {
        stat(pid).get(1)?.parse().ok().filter(|&it| it > 0)
    })
}

/// The status of a process whose seccomp filters are all those that `pid` and we share: the nearest ancestor of both, or else
/// the first of the container.
pub fn common_ancestor(pid: pid_t) -> io::Result<Status> {
    let own = Vec::from_iter(ancestors(std::process::id().cast_signed()));
    Status::read(ancestors(pid).find(|it| own.contains(it)).unwrap_or(1))
}

pub fn has_ended(pid: pid_t) -> bool {
    let is_zombie = stat(pid).first().is_none_or(|state| state == "Z");
    is_zombie && threads(pid).map_or(0, |all| all.len()) <= 1
}

/// The CPU time of a process and its descendants, in nanoseconds: in user code, and in the kernel.
pub fn cpu_time(pid: pid_t) -> [u64; 2] {
    const UNIT: u64 = 10_000_000;
    let mut sums = [0; 2];
    for (pid, _) in family(pid) {
        // Its own two times, and then those of the children that it has waited for.
        for (at, field) in stat(pid).iter().skip(11).take(4).enumerate() {
            sums[at % 2] += field.parse().unwrap_or(0) * UNIT;
        }
    }
    sums
}

/// A thread's `status`.
pub struct Status(String);

impl Status {
    pub fn read(tid: pid_t) -> io::Result<Self> {
        read(tid, "status").map(Self)
    }

    /// The last word of a line.
    fn field(&self, name: &str) -> Option<&str> {
        let mut lines = self.0.lines();
        let line = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
        line.split_whitespace().next_back()
    }

    /// Its process, and the id that the thread has in its own namespace.
    pub fn ids(&self) -> Option<(pid_t, pid_t)> {
        let own = self.field("NSpid").or(self.field("Pid"))?;
        Some((self.field("Tgid")?.parse().ok()?, own.parse().ok()?))
    }

    pub fn catches(&self, signal: i32) -> bool {
        self.has_signal("SigCgt", signal)
    }

    pub fn blocks(&self, signal: i32) -> bool {
        self.has_signal("SigBlk", signal)
    }

    fn has_signal(&self, name: &str, signal: i32) -> bool {
        let mask = self.field(name).and_then(hex);
        mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
    }

    /// Whether it has no seccomp filters, or as many as `other`.
    pub fn is_as_free_as(&self, other: &Self) -> bool {
        let is_same = |name| self.field(name) == other.field(name);
        self.field("Seccomp") == Some("0") || is_same("Seccomp") && is_same("Seccomp_filters")
    }
}

/// `None` where the kernel keeps none.
pub fn schedstat(tid: pid_t) -> Option<Schedstat> {
    let text = read(tid, "schedstat").ok()?;
    let mut numbers = text.split_whitespace().map(|word| word.parse().ok());
    Some(Schedstat {
        running_nanos: numbers.next()??,
        runnable_nanos: numbers.next()??,
        turns: numbers.next()?.filter(|&turns| turns > 0)?,
    })
}

/// The file says "running", or else has the system call or -1, any arguments, the stack pointer and the instruction pointer.
pub fn state(tid: pid_t) -> io::Result<State> {
    let text = read(tid, "syscall")?;
    let mut numbers = text.split_whitespace().rev().map(hex);
    let mut words = text.split_whitespace();
    let number = words
        .next()
        .and_then(|it| it.parse().ok())
        .filter(|it| *it >= 0);
    let call = number.zip(words.next().and_then(hex));
    Ok(match (numbers.next().flatten(), numbers.next().flatten()) {
        (Some(ip), Some(sp)) => State::Blocked { sp, ip, call },
        _ => State::Running,
    })
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

/// The memory of a thread's process, read a few pages at a time.
pub struct Memory {
    file: Option<KeptFile>,
    start: u64,
    bytes: Vec<u8>,
}

impl Memory {
    const CHUNK: usize = 8 << 10;

    pub fn of(tid: pid_t) -> Self {
        Self {
            file: KeptFile::open(format!("/proc/{tid}/mem")).ok(),
            start: 0,
            bytes: Vec::new(),
        }
    }

    pub fn word(&mut self, address: u64) -> Option<u64> {
        word_in(&self.bytes, self.start, address).or_else(|| {
            // A function's saved registers lie just below its return address.
            self.start = address.saturating_sub(64).max(address & !0xfff);
            self.bytes = self.bytes(self.start, Self::CHUNK);
            word_in(&self.bytes, self.start, address)
        })
    }

    /// As many of the bytes as are mapped.
    pub fn bytes(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let read = self
            .file
            .as_ref()
            .map(|file| file.read_at(&mut bytes, address));
        bytes.truncate(read.and_then(Result::ok).unwrap_or(0));
        bytes
    }
}

/// The word at `address` in a copy of the memory from `start` on.
pub fn word_in(copy: &[u8], start: u64, address: u64) -> Option<u64> {
    let bytes = copy.get(address.checked_sub(start)? as usize..)?;
    Some(u64::from_ne_bytes(*bytes.first_chunk()?))
}

pub fn program(tid: pid_t) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{tid}/exe")).ok()
}

/// A range of a process's addresses that holds code.
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    /// 0 if it is of no file.
    pub inode: u64,
    pub path: PathBuf,
}

pub fn code_regions(tid: pid_t) -> Vec<Region> {
    let maps = KeptFile::read(format!("/proc/{tid}/maps")).unwrap_or_default();
    let region = |line: &[u8]| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let (start, end) = text()?.split_once('-')?;
        text()?.contains('x').then_some(())?;
        let (offset, _device, inode) = (text()?, text()?, text()?);
        Some(Region {
            start: hex(start)?,
            end: hex(end)?,
            offset: hex(offset)?,
            inode: inode.parse().ok()?,
            path: OsStr::from_bytes(fields.next()?.trim_ascii_start()).into(),
        })
    };
    maps.split(|&byte| byte == b'\n')
        .filter_map(region)
        .collect()
}
