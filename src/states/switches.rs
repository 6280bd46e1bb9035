//! The kernel's records of one thread's context switches, from `perf_event_open(2)`.
//!
//! The event counts nothing and leaves out the kernel, so it is allowed up to `perf_event_paranoid` 2. Its
//! descriptor is closed at once: the mapping keeps it alive, and no forked child inherits that.
//!
//! The kernel's layouts are repeated here, because `perf-event-open-sys` has none for 32-bit ARM and some other
//! processors. A test holds them to that crate's.

use std::fs::File;
use std::os::fd::FromRawFd;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use ringtrace_core::clock;

use crate::os;

/// Room for 2,048 switches out and in again. On a system with larger pages it is one page.
const DATA_BYTES: usize = 64 << 10;

/// `perf_event_attr`, up to its third published size.
#[derive(Default)]
#[repr(C)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    sample_period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    unused: [u32; 11],
    clock: libc::clockid_t,
}

const TYPE_SOFTWARE: u32 = 1;
const COUNT_SW_DUMMY: u64 = 9;
const SAMPLE_TIME: u64 = 1 << 2;
/// `exclude_kernel`, `exclude_hv`, `sample_id_all`, `use_clockid` and `context_switch`.
const FLAGS: u64 = 1 << 5 | 1 << 6 | 1 << 18 | 1 << 25 | 1 << 26;
const FLAG_FD_CLOEXEC: libc::c_ulong = 1 << 3;

/// Offsets in `perf_event_mmap_page`, which is the mapping's first page.
const DATA_HEAD: usize = 1024;
const DATA_TAIL: usize = 1032;

const RECORD_LOST: u32 = 2;
const RECORD_SWITCH: u32 = 14;
const MISC_SWITCH_OUT: u16 = 1 << 13;
const MISC_SWITCH_OUT_PREEMPT: u16 = 1 << 14;
/// A switch is a header and a time. After a loss the kernel also needs room for a record of 32 bytes.
const NEEDED_BYTES: u64 = 16 + 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Switch {
    In,
    Blocked,
    Preempted,
    /// Some that came after the latest are missing.
    Lost,
}

/// One moment on the trace's clock and on that of the records.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    pub trace: u64,
    monotonic: u64,
}

impl Clock {
    /// The closest of a few tries, since the writer may be preempted between the two reads.
    pub fn now() -> Self {
        let attempt = |_| {
            let trace = clock::clock_nanos();
            let monotonic = os::read_clock(libc::CLOCK_MONOTONIC).unwrap_or(0);
            (
                clock::clock_nanos().abs_diff(trace),
                Self { trace, monotonic },
            )
        };
        let [first, second] = std::array::from_fn(attempt);
        if first.0 < second.0 {
            first.1
        } else {
            second.1
        }
    }

    pub fn to_trace(self, monotonic: u64) -> u64 {
        (self.trace + monotonic).saturating_sub(self.monotonic)
    }
}

/// False under a seccomp filter, which may kill the process for this call. systemd's do by default.
pub(super) fn is_safe_to_try() -> bool {
    // SAFETY: this option takes no pointer. The flags above are laid out for little-endian machines.
    cfg!(target_endian = "little") && unsafe { libc::prctl(libc::PR_GET_SECCOMP) } <= 0
}

pub(super) struct Switches {
    mapping: MmapRaw,
    /// The offset of the records, which is the size of a page.
    data: usize,
}

impl Switches {
    /// For a thread of this process; with 0, for the calling one.
    pub fn open(os_tid: u64) -> Option<Self> {
        let attributes = Attributes {
            kind: TYPE_SOFTWARE,
            size: size_of::<Attributes>() as u32,
            config: COUNT_SW_DUMMY,
            sample_type: SAMPLE_TIME,
            flags: FLAGS,
            clock: libc::CLOCK_MONOTONIC,
            ..Attributes::default()
        };
        let (tid, any_cpu, no_group) = (libc::pid_t::try_from(os_tid).ok()?, -1, -1);
        // SAFETY: the attributes are as long as they say, and the new descriptor has no other owner.
        let (file, page) = unsafe {
            let call = libc::SYS_perf_event_open;
            let opened = libc::syscall(
                call,
                &raw const attributes,
                tid,
                any_cpu,
                no_group,
                FLAG_FD_CLOEXEC,
            );
            let file = (opened >= 0).then(|| File::from_raw_fd(opened as _))?;
            (file, libc::sysconf(libc::_SC_PAGESIZE) as usize)
        };
        let mapping = MmapOptions::new()
            .len(page + DATA_BYTES.max(page))
            .map_raw(&file);
        os::close(file);
        mapping.ok().map(|mapping| Self {
            mapping,
            data: page,
        })
    }

    /// The word at `offset`. The kernel writes to this memory too.
    fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < self.mapping.len());
        // SAFETY: it is aligned and within the mapping, which lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.mapping.as_mut_ptr().add(offset).cast()) }
    }

    /// Takes out the records, and shows each with its time. Returns the share of the buffer that they filled.
    pub fn read(&mut self, clock: Clock, mut visit: impl FnMut(Switch, u64)) -> f64 {
        let size = (self.mapping.len() - self.data) as u64;
        let word_at = |at: u64| {
            self.word(self.data + (at & (size - 1)) as usize)
                .load(Ordering::Relaxed)
        };
        // Acquire: the kernel moves the head after it has written the records.
        let head = self.word(DATA_HEAD).load(Ordering::Acquire);
        let tail = self.word(DATA_TAIL).load(Ordering::Relaxed);
        let mut at = tail;
        while at < head {
            let header = word_at(at);
            let (kind, misc, length) = (header as u32, (header >> 32) as u16, header >> 48);
            let switch = match (misc & MISC_SWITCH_OUT, misc & MISC_SWITCH_OUT_PREEMPT) {
                (0, _) => Switch::In,
                (_, 0) => Switch::Blocked,
                _ => Switch::Preempted,
            };
            match kind {
                RECORD_SWITCH => visit(switch, clock.to_trace(word_at(at + 8))),
                RECORD_LOST => visit(Switch::Lost, 0),
                _ => {}
            }
            at += length.max(8);
        }
        // Release: the kernel writes over the records only after they have been read.
        self.word(DATA_TAIL).store(head, Ordering::Release);
        // The kernel tells of a loss only with its next record, and a blocked thread may never have one.
        if head - tail + NEEDED_BYTES >= size {
            visit(Switch::Lost, 0);
        }
        (head - tail) as f64 / size as f64
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_layouts_and_numbers_are_the_kernels() {
    use std::mem::offset_of;

    use perf_event_open_sys::bindings::*;

    let ours = [
        offset_of!(Attributes, sample_type),
        offset_of!(Attributes, clock),
        DATA_HEAD,
        DATA_TAIL,
    ];
    let kernels = [
        offset_of!(perf_event_attr, sample_type),
        offset_of!(perf_event_attr, clockid),
        offset_of!(perf_event_mmap_page, data_head),
        offset_of!(perf_event_mmap_page, data_tail),
    ];
    assert_eq!(
        (ours, size_of::<Attributes>() as u32),
        (kernels, PERF_ATTR_SIZE_VER3)
    );
    let mut kernels = perf_event_attr::default();
    kernels.set_exclude_kernel(1);
    kernels.set_exclude_hv(1);
    kernels.set_sample_id_all(1);
    kernels.set_use_clockid(1);
    kernels.set_context_switch(1);
    assert_eq!(kernels._bitfield_1.get(0, 64), FLAGS);
    assert_eq!(
        offset_of!(perf_event_attr, _bitfield_1),
        offset_of!(Attributes, flags)
    );
    assert_eq!(
        [
            TYPE_SOFTWARE,
            RECORD_LOST,
            RECORD_SWITCH,
            MISC_SWITCH_OUT.into(),
            MISC_SWITCH_OUT_PREEMPT.into()
        ],
        [
            PERF_TYPE_SOFTWARE,
            PERF_RECORD_LOST,
            PERF_RECORD_SWITCH,
            PERF_RECORD_MISC_SWITCH_OUT,
            PERF_RECORD_MISC_SWITCH_OUT_PREEMPT
        ]
    );
    assert_eq!(
        [COUNT_SW_DUMMY, SAMPLE_TIME],
        [PERF_COUNT_SW_DUMMY as u64, PERF_SAMPLE_TIME as u64]
    );
}
