//! Whose code a function is, by its file or else by its name.

use std::path::Path;

use ringtrace_writer::stack::{STD_CRATES, crates};

/// How the names of a C runtime's own functions begin, for one that is linked into the program.
const C_RUNTIME: [&str; 7] = [
    "__",
    "_start",
    "_dl_",
    "_IO_",
    "_int_",
    "_Unwind_",
    "libc_start_main",
];

/// Whether it is glue of the compiler or of the C runtime, whatever file that is declared in.
pub fn is_glue(name: &str, file: &Path) -> bool {
    let is_rust = file.extension().is_some_and(|it| it == "rs");
    name.starts_with("__rustc::") || !is_rust && C_RUNTIME.iter().any(|it| name.starts_with(it))
}

/// Whether the path has only crates that come with the compiler.
pub fn is_std_name(name: &str) -> bool {
    crates(name).next().is_some() && crates(name).all(|it| STD_CRATES.contains(&it))
}

/// Whether the file comes with a compiler.
pub fn is_system_file(file: &Path) -> bool {
    // A distribution builds `std` in a folder of its own, such as `/usr/src/rustc-1.85.0`.
    let is_of_rustc = |folder: &Path| {
        let is_library = folder.ends_with("library")
            && file
                .strip_prefix(folder)
                .is_ok_and(|it| STD_CRATES.iter().any(|name| it.starts_with(name)));
        let version = folder
            .file_name()
            .and_then(|it| it.to_str()?.strip_prefix("rustc-1."));
        is_library || version.is_some() || folder.ends_with("lib/rustlib")
    };
    ["/rustc", "/rust/deps", "/usr/include"]
        .iter()
        .any(|it| file.starts_with(it))
        || file.ancestors().any(is_of_rustc)
}

/// Whether the file is where cargo keeps dependencies.
pub fn is_fetched(file: &Path) -> bool {
    let places = ["registry/src", "git/checkouts", "vendor"];
    file.ancestors()
        .any(|folder| places.iter().any(|it| folder.ends_with(it)))
}
