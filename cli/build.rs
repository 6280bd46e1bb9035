//! Embeds the sources of the runtime, which `ringtrace run` builds in the user's project: `runtime/`,
//! and the library's modules at the paths where `runtime/lib.rs` looks for them.
//!
//! The library is a build dependency only so that it can say where its sources are: beside this
//! package in a checkout, and elsewhere in a registry's cache or a vendor folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    // A trace's arguments may nest 512 deep, and Windows gives the main thread as little as 1 MiB.
    let target = env::var("TARGET").expect("cargo sets TARGET");
    if target.ends_with("windows-msvc") {
        println!("cargo::rustc-link-arg-bins=/STACK:8388608");
    } else if target.contains("windows-gnu") {
        println!("cargo::rustc-link-arg-bins=-Wl,--stack,8388608");
    }

    let runtime = Path::new(env!("CARGO_MANIFEST_DIR")).join("runtime");
    let mut files = BTreeMap::from([
        ("Cargo.toml".into(), runtime.join("manifest.toml")),
        ("core/Cargo.toml".into(), runtime.join("core.toml")),
    ]);
    add_folder(&runtime, "cli/runtime", &mut files)?;
    for (package, name) in [
        (ringtrace::__private::SOURCE_DIR, "src"),
        (ringtrace_core::__private::SOURCE_DIR, "core/src"),
        (ringtrace_writer::SOURCE_DIR, "writer/src"),
    ] {
        add_folder(&Path::new(package).join("src"), name, &mut files)?;
    }

    let mut table = String::from("&[\n");
    for (name, path) in files {
        table += &format!("({name:?}, include_bytes!({path:?})),\n");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("embedded.rs"), table + "]")
}

fn add_folder(folder: &Path, name: &str, files: &mut BTreeMap<String, PathBuf>) -> io::Result<()> {
    println!("cargo::rerun-if-changed={}", folder.display());
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = format!("{name}/{}", entry.file_name().display());
        let path = entry.path();
        if path.is_dir() {
            add_folder(&path, &name, files)?;
        } else if path.is_file() {
            files.insert(name, path);
        }
    }
    Ok(())
}
