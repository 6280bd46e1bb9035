//! The machine's name.

/// `RINGTRACE_HOST`, or what the system says. Empty if neither has one.
pub(crate) fn host_name() -> String {
    let given = crate::env::non_blank("RINGTRACE_HOST");
    given.map_or_else(of_system, |name| name.to_string_lossy().into_owned())
}

#[cfg(unix)]
fn of_system() -> String {
    let mut name = [0_u8; 256];
    // SAFETY: the length is less than that of the buffer, whose last byte therefore stays 0.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    let name = std::ffi::CStr::from_bytes_until_nul(&name).unwrap_or_default();
    name.to_string_lossy().into_owned()
}

#[cfg(not(unix))]
fn of_system() -> String {
    std::env::var("COMPUTERNAME").unwrap_or_default()
}
