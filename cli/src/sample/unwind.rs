//! From a copy of a thread's registers and stack to the addresses of its frames, by `.eh_frame`.

use std::os::unix::fs::FileExt;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64};
use framehop::{FrameAddress, Unwinder};

use super::binaries::{AddressSpace, Binaries, Binary};

/// How much of a stack is copied. The frames beyond it are missing.
pub const STACK_BYTES: usize = 32 << 10;

/// Stands for a frame pointer that is not known. Unwinding fails when it needs this one.
const UNKNOWN: u64 = 1;

/// A thread at one moment.
pub struct Snapshot {
    pub ip: u64,
    pub sp: u64,
    /// `/proc` does not show it for a blocked thread.
    pub bp: Option<u64>,
    /// The bytes from `sp` on.
    pub stack: Vec<u8>,
}

impl Snapshot {
    fn word(&self, address: u64) -> Option<u64> {
        let bytes = self.stack.get(address.checked_sub(self.sp)? as usize..)?;
        Some(u64::from_ne_bytes(*bytes.first_chunk()?))
    }
}

/// An instruction, at the address that its binary's tables use.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Address {
    pub binary: u32,
    pub address: u64,
}

/// Why there are no more frames.
#[derive(Clone, Copy, PartialEq)]
pub enum End {
    ThreadStart,
    /// The next address is in no binary.
    UnknownCode,
    /// The copy of the stack ends, or the tables do not say where the caller is.
    Lost,
}

/// The frames, innermost first. A caller's address is that of the last byte of its call.
pub fn unwind(
    thread: &Snapshot,
    space: &AddressSpace,
    binaries: &Binaries,
    cache: &mut CacheX86_64,
) -> (Vec<Address>, End) {
    let mut registers = UnwindRegsX86_64::new(thread.ip, thread.sp, thread.bp.unwrap_or(UNKNOWN));
    let mut frames = Vec::new();
    while frames.len() < STACK_BYTES / 8 {
        let is_caller = !frames.is_empty();
        let Some((index, offset)) = space.find(registers.ip().wrapping_sub(is_caller.into()))
        else {
            return (frames, End::UnknownCode);
        };
        let binary = &binaries.all[index as usize];
        let Some(address) = binary.address_of(offset) else {
            break;
        };
        frames.push(Address {
            binary: index,
            address,
        });
        let at = FrameAddress::from_return_address(address + 1).filter(|_| is_caller);
        let at = at.unwrap_or(FrameAddress::from_instruction_pointer(address));
        let mut step = |registers: &mut UnwindRegsX86_64| {
            let read = &mut |address| thread.word(address).ok_or(());
            binary.unwinder.unwind_frame(at, registers, cache, read)
        };
        let mut caller = step(&mut registers);
        if caller.is_err() && registers.bp() == UNKNOWN {
            // It points to the saved frame pointer, and the return address comes next.
            let lowest = registers.sp() + frame_size(binary, offset).unwrap_or(0);
            let words = (lowest..)
                .step_by(8)
                .map_while(|bp| Some((bp, thread.word(bp + 8)?)));
            let mut likely = words.filter(|&(_, next)| space.find(next).is_some());
            if let Some((bp, _)) = likely.next() {
                registers.set_bp(bp);
                caller = step(&mut registers);
            }
        }
        match caller {
            Ok(Some(_)) => {}
            Ok(None) => return (frames, End::ThreadStart),
            Err(_) => break,
        }
    }
    (frames, End::Lost)
}

/// How far the stack pointer is below the frame pointer, at least, in the function around `offset`.
fn frame_size(binary: &Binary, offset: u64) -> Option<u64> {
    let start = offset.saturating_sub(64 << 10);
    let mut code = vec![0; (offset - start) as usize];
    binary.file.read_exact_at(&mut code, start).ok()?;
    reserved_by_last_prologue(&code)
}

/// The bytes that the last `push rbp; mov rbp, rsp` in `code` goes on to take from the stack.
fn reserved_by_last_prologue(code: &[u8]) -> Option<u64> {
    const PROLOGUE: [u8; 4] = [0x55, 0x48, 0x89, 0xe5];
    let start = code.windows(4).rposition(|bytes| bytes == PROLOGUE)?;
    let (mut code, mut size) = (&code[start + 4..], 0);
    loop {
        let (bytes, rest) = match code {
            // push
            [0x50..=0x57, rest @ ..] | [0x41, 0x50..=0x57, rest @ ..] => (8, rest),
            // sub rsp
            [0x48, 0x83, 0xec, bytes @ ..0x80, rest @ ..] => (u32::from(*bytes), rest),
            [0x48, 0x81, 0xec, a, b, c, d, rest @ ..] => {
                (u32::from_le_bytes([*a, *b, *c, *d]), rest)
            }
            // mov qword [rsp], 0, which probes a new page
            [0x48, 0xc7, 0x04, 0x24, 0, 0, 0, 0, rest @ ..] => (0, rest),
            _ => return Some(size),
        };
        (code, size) = (rest, size + u64::from(bytes));
    }
}

#[test]
fn the_nearest_prologue_gives_the_frames_size() {
    let earlier = b"\x55\x48\x89\xe5\x53\xc3";
    let small = b"\x55\x48\x89\xe5\x41\x57\x53\x48\x83\xec\x28\x48\x89\xfb\x53";
    let probed = b"\x55\x48\x89\xe5\x48\x81\xec\0\x10\0\0\x48\xc7\x04\x24\0\0\0\0\x50\xe8";
    let size = |code: &[u8]| reserved_by_last_prologue(&[earlier, code].concat());
    assert_eq!((size(small), size(probed)), (Some(56), Some(4104)));
    assert_eq!(reserved_by_last_prologue(b"\x53\x48\x89\xe5"), None);
}
