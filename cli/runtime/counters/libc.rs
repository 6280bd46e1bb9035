//! The few items of the C library that the runtimes of `ringtrace profile` use, for Linux on x86-64.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

pub const O_RDWR_CLOEXEC: c_int = 0o2 | 0o2_000_000;
pub const PROT_READ_WRITE: c_int = 1 | 2;
pub const MAP_SHARED: c_int = 1;
pub const MAP_PRIVATE_FIXED_ANONYMOUS: c_int = 2 | 0x10 | 0x20;
pub const MAP_FAILED: *mut u8 = usize::MAX as _;
pub const MREMAP_MAYMOVE_FIXED: c_int = 1 | 2;
pub const MADV_DONTDUMP: c_int = 16;
const ESRCH: c_int = 3;
pub const EAGAIN: c_int = 11;
pub const RTLD_NEXT: *mut c_void = usize::MAX as _;
/// The address of the dynamic linker, or 0 in a static program.
pub const AT_BASE: u64 = 7;
pub const PTHREAD_DESTRUCTOR_ITERATIONS: usize = 4;

type Hook = Option<extern "C" fn()>;

unsafe extern "C" {
    pub fn getenv(name: *const c_char) -> *const c_char;
    pub fn open(path: *const c_char, flags: c_int, ...) -> c_int;
    pub fn close(file: c_int) -> c_int;
    pub fn mmap(
        at: *mut u8,
        bytes: usize,
        access: c_int,
        flags: c_int,
        file: c_int,
        offset: i64,
    ) -> *mut u8;
    pub fn mremap(from: *mut u8, old_bytes: usize, bytes: usize, flags: c_int, ...) -> *mut u8;
    pub fn munmap(at: *mut u8, bytes: usize) -> c_int;
    pub fn madvise(at: *mut u8, bytes: usize, advice: c_int) -> c_int;
    pub fn free(memory: *mut c_void);
    pub fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dladdr(address: *const c_void, info: &mut [usize; 4]) -> c_int;
    pub fn pthread_key_create(key: *mut c_uint, destructor: extern "C" fn(usize)) -> c_int;
    pub fn pthread_setspecific(key: c_uint, value: usize) -> c_int;
    pub safe fn malloc(bytes: usize) -> *mut c_void;
    pub fn strdup(text: *const c_char) -> *mut c_char;
    pub safe fn __errno_location() -> *mut c_int;
    pub safe fn getauxval(kind: u64) -> u64;
    pub safe fn atexit(hook: extern "C" fn()) -> c_int;
    safe fn kill(pid: c_int, signal: c_int) -> c_int;
    pub safe fn pthread_atfork(prepare: Hook, parent: Hook, child: Hook) -> c_int;
}

pub fn is_gone(pid: c_int) -> bool {
    kill(pid, 0) != 0 && std::io::Error::last_os_error().raw_os_error() == Some(ESRCH)
}

/// The address of the first shared library that has this symbol, or 0.
pub fn library_of(symbol: &CStr) -> usize {
    let mut info = [0; 4];
    // SAFETY: the name ends in a NUL, and `Dl_info` is four pointers, of which the second is that address.
    unsafe { dladdr(dlsym(RTLD_NEXT, symbol.as_ptr()), &mut info) };
    info[1]
}
