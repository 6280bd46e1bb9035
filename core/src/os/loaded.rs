//! Keeps this code in memory when it is part of a shared library that the application unloads.

use super::AtLeastOnce;

/// Makes `dlclose` leave this library loaded for good. It comes before we hand the system anything that
/// points into our code: a thread, a signal handler, a key's destructor, a fork or an exit hook.
pub fn stay_loaded() {
    static PINNED: AtLeastOnce = AtLeastOnce::new();
    if !cfg!(miri) {
        PINNED.call(pin);
    }
}

#[cfg(unix)]
fn pin() {
    let object_at = |address: *const libc::c_void| {
        // SAFETY: zeroes are a valid `Dl_info`, and `dladdr` does not dereference the address.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null()).then_some(info)
        }
    };
    let Some(ours) = object_at(pin as *const libc::c_void) else {
        return;
    };
    // The program itself is never unloaded, and its name here is only `argv[0]`.
    #[cfg(any(target_os = "linux", target_os = "android"))]
    {
        // SAFETY: `getauxval` has no preconditions.
        let entry = unsafe { libc::getauxval(libc::AT_ENTRY) } as *const libc::c_void;
        if object_at(entry).is_some_and(|program| program.dli_fbase == ours.dli_fbase) {
            return;
        }
    }
    // SAFETY: the name is the loader's own C string for an object that is loaded, so no code runs. The
    // handle is never closed, and except on macOS `RTLD_NODELETE` holds even if the application closes once too
    // often. Without `RTLD_LOCAL`, macOS would make the library's symbols global.
    unsafe {
        libc::dlopen(
            ours.dli_fname,
            libc::RTLD_LAZY | libc::RTLD_LOCAL | RESIDENT,
        )
    };
}

#[cfg(any(
    target_os = "linux",
    target_os = "android",
    target_os = "freebsd",
    target_vendor = "apple"
))]
const RESIDENT: libc::c_int = libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
/// Elsewhere the open handle alone keeps it.
#[cfg(all(
    unix,
    not(any(
        target_os = "linux",
        target_os = "android",
        target_os = "freebsd",
        target_vendor = "apple"
    ))
))]
const RESIDENT: libc::c_int = 0;

#[cfg(windows)]
fn pin() {
    use std::ffi::c_void;

    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetModuleHandleExW(flags: u32, address: *const c_void, module: *mut *mut c_void) -> i32;
    }
    const PIN: u32 = 1;
    const FROM_ADDRESS: u32 = 4;
    let mut module = std::ptr::null_mut();
    // SAFETY: with `FROM_ADDRESS` the second argument is any address in the module, and is not read.
    unsafe { GetModuleHandleExW(PIN | FROM_ADDRESS, pin as *const c_void, &mut module) };
}

#[cfg(not(any(unix, windows)))]
fn pin() {}
