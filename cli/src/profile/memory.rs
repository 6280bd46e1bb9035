//! The functions of `std` and libc that allocate, free, copy and drop, which `--frames memory` shows.

/// Each row, and the functions that go to it.
pub const KINDS: [(&str, &[&str]); 4] = [
    (
        "[malloc]",
        &[
            "malloc",
            "calloc",
            "realloc",
            "posix_memalign",
            "aligned_alloc",
            "memalign",
            "__rust_alloc",
            "__rust_alloc_zeroed",
            "__rust_realloc",
            "alloc::alloc::alloc",
            "alloc::alloc::alloc_zeroed",
            "alloc::alloc::realloc",
        ],
    ),
    (
        "[free]",
        &["free", "__rust_dealloc", "alloc::alloc::dealloc"],
    ),
    (
        "[memcpy]",
        &[
            "memcpy",
            "memmove",
            "memset",
            "core::ptr::copy",
            "core::ptr::copy_nonoverlapping",
        ],
    ),
    (
        "[drop]",
        &["core::ptr::drop_in_place", "core::ptr::drop_glue"],
    ),
];

/// The row for a function, if it is one of these.
pub fn kind(name: &str) -> Option<&'static str> {
    let name = name.strip_prefix("__rustc::").unwrap_or(name);
    // glibc's versions for each kind of CPU, as `__memmove_avx_unaligned_erms`.
    let name = name
        .strip_prefix("__")
        .filter(|it| it.starts_with("mem"))
        .and_then(|it| it.split('_').next())
        .unwrap_or(name);
    KINDS.iter().find(|it| it.1.contains(&name)).map(|it| it.0)
}
