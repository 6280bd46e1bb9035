//! Adds a variable to the environment while other threads may be reading it.

/// C's `setenv` may free the list of variables under another thread's `getenv`. So this makes a new list, and
/// leaves the old one as it is.
#[cfg(any(target_os = "linux", target_os = "android", target_vendor = "apple"))]
pub(crate) fn add_variable(name: &str, value: &str) {
    use std::ffi::{CString, c_char};
    use std::os::unix::ffi::OsStringExt;
    use std::sync::atomic::{AtomicPtr, Ordering};

    let others = std::env::vars_os().filter(|(other, _)| other != name);
    let entries = others
        .chain([(name.into(), value.into())])
        .flat_map(|(name, value)| {
            CString::new([name.into_vec(), value.into_vec()].join(&b'=')).map(CString::into_raw)
        });
    let list: &mut [*mut c_char] = Vec::from_iter(entries.chain([std::ptr::null_mut()])).leak();
    #[cfg(not(target_vendor = "apple"))]
    let place = {
        unsafe extern "C" {
            static mut environ: *mut *mut c_char;
        }
        &raw mut environ
    };
    #[cfg(target_vendor = "apple")]
    // SAFETY: it has no preconditions.
    let place = unsafe { libc::_NSGetEnviron() };
    // SAFETY: `place` is the C library's aligned pointer, which POSIX lets a program replace. A reader gets the old
    // list or the new one, and neither is ever freed here. Release: publishes the new one.
    unsafe { AtomicPtr::from_ptr(place) }.store(list.as_mut_ptr(), Ordering::Release);
}

#[cfg(windows)]
pub(crate) fn add_variable(name: &str, value: &str) {
    // SAFETY: on Windows this is always safe.
    unsafe { std::env::set_var(name, value) };
}

/// Elsewhere there is no known safe way.
#[cfg(not(any(
    target_os = "linux",
    target_os = "android",
    target_vendor = "apple",
    windows
)))]
pub(crate) fn add_variable(_: &str, _: &str) {}
