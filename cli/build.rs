//! Embeds the library in the command, as a small workspace that `ringtrace run` can build anywhere.
//! The copy gains one module, from `runtime/`.
//!
//! The library is a build dependency only so that it can say where its sources are: beside this
//! package in a checkout, and elsewhere in a registry's cache or a vendor folder.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use toml::{Table, Value, toml};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let library = Path::new(ringtrace::__private::SOURCE_DIR);
    let writer = Path::new(ringtrace_writer::SOURCE_DIR);
    let core = Path::new(ringtrace_core::__private::SOURCE_DIR);
    let mut files = BTreeMap::new();
    add_folder(&core.join("src"), "core/src", &mut files)?;
    add_folder(&library.join("src"), "src", &mut files)?;
    add_folder(&writer.join("src"), "writer/src", &mut files)?;

    files.insert(
        "src/sudden_ends.rs".into(),
        read(Path::new("runtime/sudden_ends.rs"))?,
    );
    let modules = files
        .get_mut("src/lib.rs")
        .ok_or("the library has no root")?;
    modules.extend(b"pub mod sudden_ends;\n");

    let mut root = manifest(library, "ringtrace")?;
    root.extend(toml! {
        [workspace]
        [lib]
        name = "ringtrace_injected"
    });
    root["dependencies"]["ringtrace-writer"] = toml! { path = "writer" }.into();
    root["dependencies"]["ringtrace-core"] = toml! { path = "core" }.into();
    files.insert("Cargo.toml".into(), root.to_string().into());
    files.insert(
        "core/Cargo.toml".into(),
        manifest(core, "ringtrace-core")?.to_string().into(),
    );
    let mut member = manifest(writer, "ringtrace-writer")?;
    member["dependencies"]["ringtrace-core"] = toml! { path = "../core" }.into();
    files.insert("writer/Cargo.toml".into(), member.to_string().into());
    let lock = library.join("Cargo.lock");
    if lock.exists() {
        files.insert("Cargo.lock".into(), read(&lock)?);
    }

    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let mut table = String::from("&[\n");
    for (index, (name, contents)) in files.iter().enumerate() {
        let copy = out.join(format!("embedded-{index}"));
        fs::write(&copy, contents)?;
        table += &format!("({name:?}, include_bytes!({copy:?})),\n");
    }
    Ok(fs::write(out.join("embedded.rs"), table + "]")?)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    println!("cargo::rerun-if-changed={}", path.display());
    Ok(fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?)
}

fn add_folder(folder: &Path, name: &str, files: &mut BTreeMap<String, Vec<u8>>) -> Result<()> {
    println!("cargo::rerun-if-changed={}", folder.display());
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, name) = (
            entry.path(),
            format!("{name}/{}", entry.file_name().display()),
        );
        if path.is_dir() {
            add_folder(&path, &name, files)?;
        } else if path.is_file() {
            files.insert(name, read(&path)?);
        }
    }
    Ok(())
}

/// A manifest that stands alone, with `signals` as the only feature and no other optional dependency.
fn manifest(folder: &Path, name: &str) -> Result<Table> {
    let real: Table = String::from_utf8(read(&folder.join("Cargo.toml"))?)?.parse()?;
    let signals = real.get("features").and_then(|all| all.get("signals"));
    let signals = signals
        .and_then(Value::as_array)
        .cloned()
        .unwrap_or_default();
    let dependencies = |table: Option<&Value>| {
        let mut table = table.and_then(Value::as_table).cloned().unwrap_or_default();
        table.retain(|name, dependency| {
            dependency.get("optional").is_none() || signals.contains(&format!("dep:{name}").into())
        });
        Table::from_iter([("dependencies".into(), table.into())])
    };

    let mut manifest = dependencies(real.get("dependencies"));
    let targets = real.get("target").and_then(Value::as_table).into_iter();
    let targets = (targets.flatten())
        .map(|(cfg, table)| (cfg.clone(), dependencies(table.get("dependencies")).into()));
    manifest.insert("target".into(), Table::from_iter(targets).into());
    let version = env!("CARGO_PKG_VERSION");
    let rust_version = env!("CARGO_PKG_RUST_VERSION");
    manifest.extend(toml! {
        [package]
        name = name
        version = version
        rust-version = rust_version
        edition = "2024"
        [features]
        default = ["signals"]
        signals = signals
    });
    Ok(manifest)
}
