//! Sees every thread start: the first as the program loads, and the others through `pthread_create`.

use std::ffi::{c_int, c_void};
use std::mem::transmute;

use crate::{libc, shared};

/// Not `"C-unwind"`: a crate that calls such a function cannot be linked under `panic = "abort"`.
pub type Routine = unsafe extern "C" fn(*mut c_void) -> *mut c_void;
pub type Create = unsafe extern "C" fn(*mut c_void, *const c_void, Routine, *mut c_void) -> c_int;

/// Goes in the root of a program. With a dynamic C library, the program's own `pthread_create` hides the
/// real one, from shared libraries too. With a static one, the linker is told to `--wrap` it.
#[macro_export]
macro_rules! program {
    () => {
        // A module, so that no name of the program's is in scope.
        mod __ringtrace_program {
            use $crate::threads::{Create, Routine, Void, create};

            // With the lowest priority number, it runs before the program's own constructors.
            #[used]
            #[unsafe(link_section = ".init_array.00000")]
            static START: unsafe extern "C" fn() = $crate::shared::start;

            // The section must exist, even if no function is counted.
            #[used]
            #[unsafe(link_section = "ringtrace_sites")]
            static NO_SITES: [$crate::sites::Site; 0] = [];

            #[cfg_attr(
                not(target_feature = "crt-static"),
                unsafe(export_name = "pthread_create")
            )]
            #[cfg_attr(
                target_feature = "crt-static",
                unsafe(export_name = "__wrap_pthread_create")
            )]
            unsafe extern "C" fn hook(
                a: *mut Void,
                b: *const Void,
                c: Routine,
                d: *mut Void,
            ) -> i32 {
                #[cfg(target_feature = "crt-static")]
                let real: Create = {
                    unsafe extern "C" {
                        fn __real_pthread_create(
                            a: *mut Void,
                            b: *const Void,
                            c: Routine,
                            d: *mut Void,
                        ) -> i32;
                    }
                    __real_pthread_create
                };
                #[cfg(not(target_feature = "crt-static"))]
                let real: Create = $crate::threads::next_definition();
                // SAFETY: these are the arguments of `pthread_create`.
                unsafe { create(real, a, b, c, d) }
            }
        }
    };
}

pub type Void = c_void;

/// The `pthread_create` that the program's hides.
#[inline]
pub fn next_definition() -> Create {
    // SAFETY: the name ends in a NUL, and every C library with threads defines it with this signature.
    unsafe { transmute(libc::dlsym(libc::RTLD_NEXT, c"pthread_create".as_ptr())) }
}

/// Starts a thread that first attaches its counters.
///
/// # Safety
///
/// `real` is `pthread_create`, and the other arguments are valid for it.
pub unsafe fn create(
    real: Create,
    thread: *mut c_void,
    attributes: *const c_void,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    type Job = (Routine, *mut c_void);

    // `pthread_exit` unwinds through this frame, so it must have no landing pad: it calls only `"C"` functions.
    unsafe extern "C" fn begin(job: *mut c_void) -> *mut c_void {
        shared::attach();
        // SAFETY: `create` wrote the job, and gave it to this thread alone.
        unsafe {
            let (routine, argument) = job.cast::<Job>().read();
            libc::free(job);
            routine(argument)
        }
    }

    // Not from the global allocator, which may count.
    let job = libc::malloc(size_of::<Job>());
    if job.is_null() {
        return libc::EAGAIN;
    }
    // SAFETY: the memory is new and large enough. It is freed here only if no thread has got it.
    unsafe {
        job.cast::<Job>().write((routine, argument));
        let error = real(thread, attributes, begin, job);
        if error != 0 {
            libc::free(job);
        }
        error
    }
}
