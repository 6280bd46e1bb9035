//! What `/proc` tells about another process, without disturbing it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use libc::pid_t;

use super::check;
use crate::sample::binaries::{AddressSpace, Binaries, Mapping, VDSO};
use crate::sample::unwind::STACK_BYTES;

/// A thread's totals from the scheduler. They stand still while it is blocked.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Schedstat {
    pub running_nanos: u64,
    pub runnable_nanos: u64,
    turns: u64,
}

pub enum State {
    /// On a CPU, or waiting for one.
    Running,
    Blocked {
        sp: u64,
        ip: u64,
    },
}

pub fn threads(pid: pid_t) -> io::Result<Vec<pid_t>> {
    let entries = fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Ok(ids.collect())
}

/// One short file of a thread. `fs::read_to_string` would take two more system calls.
fn read(pid: pid_t, tid: pid_t, name: &str) -> io::Result<String> {
    let mut bytes = [0; 4096];
    let length = File::open(format!("/proc/{pid}/task/{tid}/{name}"))?.read_at(&mut bytes, 0)?;
    Ok(String::from_utf8_lossy(&bytes[..length]).into())
}

pub fn children(pid: pid_t, tid: pid_t) -> Vec<pid_t> {
    let text = read(pid, tid, "children").unwrap_or_default();
    // Each id has a space after it, unless the end of the buffer has cut it.
    let ids = text.split_inclusive(' ');
    ids.filter_map(|id| id.strip_suffix(' ')?.parse().ok())
        .collect()
}

/// `None` where the kernel keeps none.
pub fn schedstat(pid: pid_t, tid: pid_t) -> Option<Schedstat> {
    let text = read(pid, tid, "schedstat").ok()?;
    let mut numbers = text.split_whitespace().map(|word| word.parse().ok());
    Some(Schedstat {
        running_nanos: numbers.next()??,
        runnable_nanos: numbers.next()??,
        turns: numbers.next()?.filter(|&turns| turns > 0)?,
    })
}

/// The file says "running", or else ends in the stack pointer and the instruction pointer.
pub fn state(pid: pid_t, tid: pid_t) -> io::Result<State> {
    let text = read(pid, tid, "syscall")?;
    let mut numbers = text.split_whitespace().rev().map(hex);
    Ok(match (numbers.next().flatten(), numbers.next().flatten()) {
        (Some(ip), Some(sp)) => State::Blocked { sp, ip },
        _ => State::Running,
    })
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

/// The top of a thread's stack, as far as it is mapped.
pub fn stack(tid: pid_t, sp: u64) -> Vec<u8> {
    let mut stack = vec![0; STACK_BYTES];
    let read = File::open(format!("/proc/{tid}/mem")).and_then(|file| file.read_at(&mut stack, sp));
    stack.truncate(read.unwrap_or(0));
    stack
}

pub fn program(tid: pid_t) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{tid}/exe")).ok()
}

pub fn address_space(tid: pid_t, binaries: &mut Binaries) -> AddressSpace {
    let mut space = AddressSpace::default();
    space.program = program(tid).and_then(|path| binaries.find(&path));
    let text = fs::read(format!("/proc/{tid}/maps")).unwrap_or_default();
    for ([start, end, offset], path) in executable_mappings(&text) {
        let binary = binaries.find(path);
        space.map(
            start,
            Mapping {
                end,
                offset,
                binary,
            },
        );
    }
    space
}

/// The start, end, file offset and path in each line of `maps` that is executable.
fn executable_mappings(maps: &[u8]) -> impl Iterator<Item = ([u64; 3], &Path)> {
    maps.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let ((start, end), permissions, offset) = (text()?.split_once('-')?, text()?, text()?);
        let path = OsStr::from_bytes(fields.nth(2)?.trim_ascii_start());
        let numbers = [hex(start)?, hex(end)?, hex(offset)?];
        permissions
            .contains('x')
            .then_some((numbers, Path::new(path)))
    })
}

/// A copy of the vDSO, which is the same in every process.
pub fn vdso() -> io::Result<File> {
    let maps = fs::read("/proc/self/maps")?;
    let found = executable_mappings(&maps).find(|(_, path)| *path == VDSO);
    let ([start, end, _], _) = found.ok_or(io::ErrorKind::NotFound)?;
    let mut image = vec![0; (end - start) as usize];
    File::open("/proc/self/mem")?.read_exact_at(&mut image, start)?;
    let mut file = memory_file()?;
    file.write_all(&image)?;
    Ok(file)
}

/// An empty file in memory, which children do not inherit.
pub fn memory_file() -> io::Result<File> {
    // SAFETY: the name ends in a NUL, and the new descriptor has no other owner.
    unsafe {
        let descriptor = check(libc::memfd_create(c"ringtrace".as_ptr(), libc::MFD_CLOEXEC))?;
        Ok(File::from_raw_fd(descriptor))
    }
}

pub fn online_cpus() -> io::Result<Vec<usize>> {
    let text = fs::read_to_string("/sys/devices/system/cpu/online")?;
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    Ok(text.trim().split(',').filter_map(range).flatten().collect())
}
