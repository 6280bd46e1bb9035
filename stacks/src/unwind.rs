//! From a thread's registers and stack to the addresses of its frames, by `.eh_frame`.

use std::os::unix::fs::FileExt;

use foldhash::{HashMap, HashSet};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64};
use framehop::{FrameAddress, Unwinder as _};

use crate::binary::{Binaries, Binary};
use crate::space::AddressSpace;

/// Further out than this, a frame that is already in the stack is left out. That changes no function's total.
const WHOLE_FRAMES: usize = 1024;
/// The frames beyond these are missing.
const MAX_FRAMES: usize = 100_000;

/// Stands for a frame pointer that is not known. Unwinding fails when it needs this one.
const UNKNOWN: u64 = 1;

/// `mov rax, 15; syscall`, where a signal handler returns to.
const SIGRETURN: [u8; 9] = *b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05";

#[derive(Clone, Copy)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    /// `/proc` does not show it for a blocked thread.
    pub bp: Option<u64>,
}

impl From<[u64; 3]> for Registers {
    fn from([ip, sp, bp]: [u64; 3]) -> Self {
        let bp = Some(bp);
        Self { ip, sp, bp }
    }
}

/// An instruction, at the address that its binary's tables use.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Address {
    pub binary: u32,
    pub address: u64,
}

/// Why there are no more frames.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum End {
    ThreadStart,
    /// The next address is in no binary.
    UnknownCode,
    /// The stack cannot be read further.
    Unreadable,
    /// The tables do not say where the caller is.
    Lost,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Unwound {
    /// Innermost first. A caller's address is that of the last byte of its call.
    pub frames: Vec<Address>,
    pub end: End,
}

/// What has been learnt about addresses so far.
#[derive(Default)]
pub struct Unwinder {
    rules: CacheX86_64,
    returns_from_signal: HashMap<Address, bool>,
}

impl Unwinder {
    /// `word` reads the thread's memory.
    pub fn unwind(
        &mut self,
        thread: Registers,
        word: &mut dyn FnMut(u64) -> Option<u64>,
        space: &AddressSpace,
        binaries: &Binaries,
    ) -> Unwound {
        let mut registers =
            UnwindRegsX86_64::new(thread.ip, thread.sp, thread.bp.unwrap_or(UNKNOWN));
        let (mut frames, mut outer, mut is_caller) =
            (Vec::with_capacity(32), HashSet::default(), false);
        let mut next = || {
            let back = u64::from(is_caller);
            let (index, offset) = space
                .find(registers.ip().wrapping_sub(back))
                .ok_or(End::UnknownCode)?;
            let binary = &binaries.all[index as usize];
            let address = binary.address_of(offset).ok_or(End::Lost)?;
            let frame = Address {
                binary: index,
                address,
            };
            let returns = self.returns_from_signal.entry(Address {
                address: address + back,
                ..frame
            });
            if *returns.or_insert_with(|| binary.bytes_at(address + back) == Some(SIGRETURN)) {
                registers = interrupted(registers.sp(), word).ok_or(End::Unreadable)?;
                is_caller = false;
                return Ok(());
            }
            if frames.len() < WHOLE_FRAMES || outer.insert(frame) {
                frames.push(frame);
            }

            let at = FrameAddress::from_return_address(address + 1).filter(|_| is_caller);
            let at = at.unwrap_or(FrameAddress::from_instruction_pointer(address));
            is_caller = true;
            let mut step = |registers: &mut UnwindRegsX86_64,
                            word: &mut dyn FnMut(u64) -> Option<u64>| {
                let (sp, mut is_cut) = (registers.sp(), false);
                let read = &mut |address| word(address).ok_or_else(|| is_cut |= address >= sp);
                match binary
                    .unwinder
                    .unwind_frame(at, registers, &mut self.rules, read)
                {
                    _ if is_cut => Err(End::Unreadable),
                    Ok(Some(_)) => Ok(()),
                    Ok(None) => Err(End::ThreadStart),
                    Err(_) => Err(End::Lost),
                }
            };
            let caller = step(&mut registers, word);
            if caller != Err(End::Lost) || registers.bp() != UNKNOWN {
                return caller;
            }
            // It points to the saved frame pointer, and the return address comes next.
            let lowest = registers
                .sp()
                .saturating_add(frame_size(binary, offset).unwrap_or(0));
            let slots = (lowest..u64::MAX - 8).step_by(8).take(4096);
            let mut words = slots.map_while(|bp| Some((bp, word(bp + 8)?)));
            let (bp, _) = words
                .find(|&(_, next)| space.find(next).is_some())
                .ok_or(End::Lost)?;
            registers.set_bp(bp);
            step(&mut registers, word)
        };
        let end = (0..MAX_FRAMES)
            .find_map(|_| next().err())
            .unwrap_or(End::Lost);
        Unwound { frames, end }
    }
}

/// The registers of the code that a signal interrupted, from the `ucontext_t` at `sp`.
fn interrupted(sp: u64, word: &mut dyn FnMut(u64) -> Option<u64>) -> Option<UnwindRegsX86_64> {
    let saved = sp.checked_add(std::mem::offset_of!(libc::ucontext_t, uc_mcontext) as u64)?;
    let [ip, sp, bp] = [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP]
        .map(|it| word(saved.checked_add(8 * it as u64)?));
    Some(UnwindRegsX86_64::new(ip?, sp?, bp?))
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
