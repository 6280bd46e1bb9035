//! Whose code a function is, by its file or else by its name.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ringtrace_stacks::symbols::origin;
use ringtrace_writer::stack::{STD_CRATES, crates};

use crate::profile::{Owner, memory};
use crate::run::Workspace;

pub struct Owners<'a> {
    pub workspace: &'a Workspace,
    by_file: HashMap<PathBuf, Owner>,
}

impl<'a> Owners<'a> {
    pub fn new(workspace: &'a Workspace) -> Self {
        Self {
            workspace,
            by_file: HashMap::new(),
        }
    }

    pub fn of(&mut self, name: &str, file: &Path) -> Owner {
        let is_rust = file.extension().is_some_and(|it| it == "rs");
        if origin::is_glue(name, file) || memory::kind(name).is_some() && !is_rust {
            Owner::System
        } else if file.as_os_str().is_empty() {
            self.of_name(name)
        } else {
            *self
                .by_file
                .entry(file.into())
                .or_insert_with(|| of_file(file, self.workspace))
        }
    }

    fn of_name(&self, name: &str) -> Owner {
        // The C `main` of a Rust program only calls the runtime.
        if origin::is_std_name(name) || name == "main" && self.workspace.is_known() {
            Owner::System
        } else if crates(name).any(|it| !STD_CRATES.contains(&it) && self.workspace.has_crate(it)) {
            Owner::Workspace
        } else {
            Owner::Dependency
        }
    }
}

fn of_file(file: &Path, workspace: &Workspace) -> Owner {
    let package = file
        .ancestors()
        .find(|folder| folder.join("Cargo.toml").is_file());
    if workspace.is_known() && workspace.contains(file, package) {
        return Owner::Workspace;
    }
    if origin::is_system_file(file) {
        Owner::System
    } else if workspace.is_known() || origin::is_fetched(file) {
        Owner::Dependency
    } else {
        Owner::Workspace
    }
}

#[test]
fn std_is_known_whoever_built_it() {
    let workspace = Workspace::unknown("/app".into());
    let mut owners = Owners::new(&workspace);
    for (name, file, owner) in [
        ("f", "/rustc/4a4e/library/core/src/iter.rs", Owner::System),
        (
            "f",
            "/usr/src/rustc-1.85.0/library/core/src/iter.rs",
            Owner::System,
        ),
        (
            "f",
            "/usr/src/rustc-1.85.0/vendor/hashbrown-0.15.2/src/map.rs",
            Owner::System,
        ),
        (
            "f",
            "/builddir/build/BUILD/rust/library/alloc/src/vec/mod.rs",
            Owner::System,
        ),
        ("f", "/app/library/src/lib.rs", Owner::Workspace),
        (
            "f",
            "/home/me/.cargo/registry/src/index/serde-1.0.1/src/de.rs",
            Owner::Dependency,
        ),
        (
            "<alloc::vec::Vec as core::ops::Drop>::drop",
            "",
            Owner::System,
        ),
        ("<alloc::vec::Vec as app::Size>::size", "", Owner::Workspace),
        ("ZSTD_compressBlock", "", Owner::Dependency),
        ("memcpy", "", Owner::System),
    ] {
        assert_eq!(owners.of(name, Path::new(file)), owner, "{name} {file}");
    }
}
