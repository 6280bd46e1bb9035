//! Takes the place of C's allocator, which is also Rust's default one. Each function is as unsafe as C's of that name.
#![allow(clippy::missing_safety_doc)]

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::mem::transmute_copy;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};

use crate::libc;
use crate::sampler::{self, allocate};

/// Goes in the root of a program. `hide` defines `malloc` and the rest there, which hides the C library's from shared libraries too.
/// If the program has them already, as a static one does, the linker is told to `--wrap` them instead.
#[macro_export]
macro_rules! program {
    ($how:ident) => {
        // A module, so that no name of the program's is in scope.
        mod __ringtrace_program {
            // With the lowest priority number, it runs before the program's own constructors.
            #[used]
            #[unsafe(link_section = ".init_array.00000")]
            static START: unsafe extern "C" fn() = $crate::queue::start;

            $crate::hooks!($how malloc calloc realloc free posix_memalign aligned_alloc memalign);
        }
    };
}

#[macro_export]
macro_rules! hooks {
    (hide $($name:ident)*) => {
        $($crate::hooks!(jump stringify!($name), $name);)*
        #[unsafe(no_mangle)]
        static __RINGTRACE_WRAPPED: $crate::malloc::Functions = [None; 7];
    };
    (wrap $($name:ident)*) => {
        $($crate::hooks!(jump concat!("__wrap_", stringify!($name)), $name);)*
        unsafe extern "C" {
            $(#[link_name = concat!("__real_", stringify!($name))] fn $name();)*
        }
        #[unsafe(no_mangle)]
        static __RINGTRACE_WRAPPED: $crate::malloc::Functions = [$(Some($name)),*];
    };
    // A jump leaves no frame that could be taken for the program's.
    (jump $symbol:expr, $name:ident) => {
        ::std::arch::global_asm!(
            concat!(".globl ", $symbol),
            concat!(".type ", $symbol, ", @function"),
            concat!($symbol, ": jmp {}"),
            concat!(".size ", $symbol, ", . - ", $symbol),
            sym $crate::malloc::$name,
        );
    };
}

/// In the order of the macro.
const NAMES: [&CStr; 7] = [
    c"malloc",
    c"calloc",
    c"realloc",
    c"free",
    c"posix_memalign",
    c"aligned_alloc",
    c"memalign",
];

pub type Functions = [Option<unsafe extern "C" fn()>; NAMES.len()];

unsafe extern "C" {
    safe static __RINGTRACE_WRAPPED: Functions;
    fn malloc_usable_size(memory: *mut u8) -> usize;
}

/// Whether the program has shared libraries that do not call these functions. `--wrap` changes only the program's own calls.
pub(crate) fn misses_libraries() -> bool {
    __RINGTRACE_WRAPPED[0].is_some() && libc::getauxval(libc::AT_BASE) != 0
}

/// The functions that ours stand in for. Relaxed: any thread finds the same.
static REAL: [AtomicPtr<()>; NAMES.len()] = [const { AtomicPtr::new(null_mut()) }; _];

/// Whether they are glibc's. It is set by the process's first allocation, while there is one thread.
static IS_GLIBC: AtomicBool = AtomicBool::new(false);

/// `F` is the type of the function at this index of `NAMES`.
#[inline(always)]
unsafe fn real<F>(index: usize) -> F {
    #[cold]
    #[inline(never)]
    fn find(index: usize) -> *mut () {
        thread_local!(static IS_SEARCHING: Cell<bool> = const { Cell::new(false) });
        // Before glibc 2.34, `dlsym` asks for memory, and does without.
        extern "C" fn nothing() -> usize {
            0
        }
        if IS_SEARCHING.replace(true) {
            return nothing as *mut ();
        }
        for ((name, wrapped), real) in NAMES.iter().zip(__RINGTRACE_WRAPPED).zip(&REAL) {
            // SAFETY: the name ends in a NUL.
            let hidden = || unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()).cast() };
            real.store(wrapped.map_or_else(hidden, |it| it as *mut ()), Relaxed);
        }
        let is_glibc = || libc::library_of(c"malloc") == libc::library_of(c"gnu_get_libc_version");
        IS_GLIBC.store(__RINGTRACE_WRAPPED[0].is_none() && is_glibc(), Relaxed);
        IS_SEARCHING.set(false);
        REAL[index].load(Relaxed)
    }
    let known = REAL[index].load(Relaxed);
    // SAFETY: by the caller's promise.
    unsafe { transmute_copy(&if known.is_null() { find(index) } else { known }) }
}

/// glibc's `malloc_usable_size` also reads the next block, and that cache miss would be much of what a `free` costs here.
#[inline(always)]
fn taken(memory: *mut u8) -> usize {
    // SAFETY: the sampler asks only about a live allocation. In glibc the word before one has its size, with that word and three flags.
    unsafe {
        match IS_GLIBC.load(Relaxed) {
            true => (memory.cast::<usize>().sub(1).read() & !7) - size_of::<usize>(),
            false => malloc_usable_size(memory),
        }
    }
}

type OfTwo = unsafe extern "C" fn(usize, usize) -> *mut u8;

pub unsafe extern "C" fn malloc(size: usize) -> *mut u8 {
    // SAFETY: here and below, the type is that of the real function, and the arguments are the caller's.
    let memory = unsafe { real::<unsafe extern "C" fn(usize) -> *mut u8>(0)(size) };
    sampler::after_malloc(memory, size, taken);
    memory
}

pub unsafe extern "C" fn calloc(count: usize, size: usize) -> *mut u8 {
    // SAFETY: as above.
    allocate(count.wrapping_mul(size), taken, || unsafe {
        real::<OfTwo>(1)(count, size)
    })
}

pub unsafe extern "C" fn realloc(memory: *mut u8, size: usize) -> *mut u8 {
    // SAFETY: as above.
    let resize =
        || unsafe { real::<unsafe extern "C" fn(*mut u8, usize) -> *mut u8>(2)(memory, size) };
    sampler::reallocate(memory, size, |memory, _| taken(memory), resize)
}

pub unsafe extern "C" fn free(memory: *mut u8) {
    sampler::before_free(memory, taken);
    // SAFETY: as above.
    unsafe { real::<unsafe extern "C" fn(*mut u8)>(3)(memory) }
}

pub unsafe extern "C" fn posix_memalign(
    result: *mut *mut u8,
    alignment: usize,
    size: usize,
) -> c_int {
    let mut error = 0;
    // SAFETY: as above. The result is set if there is no error.
    allocate(size, taken, || unsafe {
        error = real::<unsafe extern "C" fn(*mut *mut u8, usize, usize) -> c_int>(4)(
            result, alignment, size,
        );
        if error == 0 { *result } else { null_mut() }
    });
    error
}

pub unsafe extern "C" fn aligned_alloc(alignment: usize, size: usize) -> *mut u8 {
    // SAFETY: as above.
    allocate(size, taken, || unsafe { real::<OfTwo>(5)(alignment, size) })
}

pub unsafe extern "C" fn memalign(alignment: usize, size: usize) -> *mut u8 {
    // SAFETY: as above.
    allocate(size, taken, || unsafe { real::<OfTwo>(6)(alignment, size) })
}
