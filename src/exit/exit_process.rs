//! Runs the hooks at `process::exit` on Windows.
//!
//! That calls `ExitProcess`, which skips `atexit` and kills every other thread before any callback runs. The writer
//! could then have died anywhere, even in mid-write. So we go first: the entry for `ExitProcess` in the import tables
//! of the program and of our own module is pointed at a function here. No system library is changed.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};

#[link(name = "kernel32")]
unsafe extern "system" {
    fn GetModuleHandleExW(flags: u32, address: *const c_void, module: *mut *mut u8) -> i32;
    safe fn GetCurrentThreadId() -> u32;
    fn VirtualProtect(address: *mut c_void, size: usize, wanted: u32, before: *mut u32) -> i32;
}

type Exit = unsafe extern "system" fn(code: u32) -> !;

/// What each module's entry held: `ExitProcess`, or the function of another copy of this library. SeqCst, as it is
/// not hot.
static NEXT: [AtomicPtr<c_void>; 2] = [const { AtomicPtr::new(ptr::null_mut()) }; 2];
const OURS: [Exit; 2] = [on_exit::<0>, on_exit::<1>];

/// For a thread that is ending the process. One that is not the first never returns, or it would cut the hooks short
/// and change the exit code.
pub(super) fn may_run_hooks() -> bool {
    static FIRST: AtomicU32 = AtomicU32::new(0);
    // A DLL's `atexit` comes too late: the threads that a hook would wait for are dead.
    if crate::os::other_threads_are_dead() {
        return false;
    }
    let this = GetCurrentThreadId();
    let first = FIRST.compare_exchange(0, this, Ordering::SeqCst, Ordering::SeqCst);
    if first.is_err_and(|first| first != this) {
        std::thread::sleep(std::time::Duration::MAX);
    }
    true
}

pub(super) fn intercept() {
    // Two threads could restore each other's protection of the page.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = crate::os::lock(&ONE_AT_A_TIME);
    const UNCHANGED_COUNT: u32 = 2;
    const FROM_ADDRESS: u32 = 4;
    let modules = [(FROM_ADDRESS, intercept as _), (0, ptr::null())];
    for (index, (flags, address)) in modules.into_iter().enumerate() {
        let mut module = ptr::null_mut();
        // SAFETY: the address is not read. Without one the module is the program. Both stay loaded.
        unsafe {
            if GetModuleHandleExW(flags | UNCHANGED_COUNT, address, &mut module) != 0 {
                each_entry(module, c"ExitProcess", |entry| redirect(entry, index));
            }
        }
    }
}

/// Shows `each` the places where the loader has put the address of the function `wanted`.
///
/// # Safety
///
/// `module` is where a module is loaded.
unsafe fn each_entry(module: *mut u8, wanted: &CStr, each: impl Fn(*mut *mut c_void)) {
    /// Where a PE file has the offset of its headers, and where those have the offset of the import directory.
    const HEADERS: usize = 0x3c;
    const IMPORTS: usize = if cfg!(target_pointer_width = "64") {
        144
    } else {
        128
    };
    /// An `IMAGE_IMPORT_DESCRIPTOR`'s size, and where it has the offset of its addresses. It starts with that of
    /// its names.
    const DESCRIPTOR: usize = 20;
    const ADDRESSES: usize = 16;
    // SAFETY: the loader has checked these tables. Each list ends with a zero.
    unsafe {
        let offset_at = |at: usize| module.add(at).cast::<u32>().read_unaligned() as usize;
        let mut descriptor = offset_at(offset_at(HEADERS) + IMPORTS);
        while descriptor != 0 && offset_at(descriptor + ADDRESSES) != 0 {
            let (names, addresses) = (offset_at(descriptor), offset_at(descriptor + ADDRESSES));
            let names = (0..).map(|at| module.add(names).cast::<isize>().add(at).read_unaligned());
            let names = names.take(if offset_at(descriptor) == 0 {
                0
            } else {
                usize::MAX
            });
            for (at, name) in names.take_while(|name| *name != 0).enumerate() {
                // A negative one is an ordinal. A name follows a hint of two bytes.
                if name > 0 && CStr::from_ptr(module.offset(name + 2).cast()) == wanted {
                    each(module.add(addresses).cast::<*mut c_void>().add(at));
                }
            }
            descriptor += DESCRIPTOR;
        }
    }
}

/// # Safety
///
/// `entry` is in an import table, and is that of `ExitProcess`.
unsafe fn redirect(entry: *mut *mut c_void, module: usize) {
    const PAGE_READWRITE: u32 = 4;
    const PAGE_EXECUTE_READWRITE: u32 = 0x40;
    let (ours, size, mut before) = (OURS[module] as *mut c_void, size_of::<usize>(), 0);
    // SAFETY: the entry is valid, and is written only while its page allows that. Calls load it whole.
    unsafe {
        let old = entry.read_unaligned();
        if OURS.iter().any(|ours| *ours as *mut c_void == old) || !entry.is_aligned() {
            return;
        }
        let first =
            NEXT[module].compare_exchange(ptr::null_mut(), old, Ordering::SeqCst, Ordering::SeqCst);
        // An entry that someone else has changed since is left alone, or the calls could go round.
        if first.is_err_and(|next| next != old) {
            return;
        }
        // Some linkers put the table in a page with code.
        let mut allow = |access| VirtualProtect(entry.cast(), size, access, &mut before) != 0;
        if allow(PAGE_EXECUTE_READWRITE) || allow(PAGE_READWRITE) {
            AtomicPtr::from_ptr(entry).store(ours, Ordering::SeqCst);
            VirtualProtect(entry.cast(), size, before, &mut before);
        }
    }
}

unsafe extern "system" fn on_exit<const MODULE: usize>(code: u32) -> ! {
    super::hooks::at_exit();
    // SAFETY: `redirect` stored what the entry for `ExitProcess` held before it pointed the entry here.
    unsafe { std::mem::transmute::<*mut c_void, Exit>(NEXT[MODULE].load(Ordering::SeqCst))(code) }
}
