//! The programs that are profiled, and how each is fetched and built.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use fastrand::Rng;
use ringtrace_benches::command::stdout_of;

use crate::inputs;

/// A package on crates.io with a binary of the same name.
pub struct Subject {
    pub name: &'static str,
    version: &'static str,
    options: &'static [&'static str],
    /// How many times the input is named after the options. With 0 it is read from stdin.
    copies: usize,
    /// Writes the input. With `copies`, its size makes a run of about 2 CPU seconds.
    generate: fn(&mut Rng, &Path) -> io::Result<()>,
}

pub const SUBJECTS: [Subject; 6] = [
    // A parser of tiny functions.
    Subject {
        name: "pulldown-cmark",
        version: "0.13.6",
        options: &["--enable-tables"],
        // It parses each file together with all before it.
        copies: 12,
        generate: inputs::markdown,
    },
    // Many small writes through `std`.
    Subject {
        name: "hexyl",
        version: "0.17.0",
        options: &["--color=always"],
        copies: 1,
        generate: inputs::bytes,
    },
    // Works on rayon's threads.
    Subject {
        name: "tokei",
        version: "12.1.2",
        options: &["--no-ignore"],
        copies: 4,
        generate: inputs::source_tree,
    },
    // A thin binary: its dependencies do all the work.
    Subject {
        name: "toml2json",
        version: "1.3.2",
        options: &[],
        copies: 1,
        generate: inputs::toml,
    },
    // Tight loops over arrays.
    Subject {
        name: "zopfli",
        version: "0.8.4",
        options: &[],
        copies: 1,
        generate: inputs::prose,
    },
    // Generic code and closures.
    Subject {
        name: "diffr",
        version: "0.1.5",
        options: &[],
        copies: 0,
        generate: inputs::diff,
    },
];

/// The input's name in a program's folder.
const INPUT: &str = "input";

impl Subject {
    /// Adds the program's arguments and input to a command that will run it in `folder`.
    pub fn feed(&self, command: &mut Command, folder: &Path) -> io::Result<()> {
        command.args(self.options).args(vec![INPUT; self.copies]);
        command.stdin(match self.copies {
            0 => fs::File::open(folder.join(INPUT))?.into(),
            _ => Stdio::null(),
        });
        Ok(())
    }

    /// Puts the source and the input in a folder under `work`, and builds it. Returns that folder.
    pub fn prepare(&self, work: &Path) -> io::Result<PathBuf> {
        let folder = work.join(format!("{}-{}", self.name, self.version));
        if !folder.exists() {
            self.fetch(&folder)?;
        }
        (self.generate)(&mut Rng::with_seed(1), &folder.join(INPUT))?;
        // Debug information changes no code, so this is also the build that is timed alone.
        let mut build = cargo("build", &folder);
        build.args(["--release", "--bin", self.name, "--target-dir=target"]);
        build.env("CARGO_PROFILE_RELEASE_DEBUG", "limited");
        stdout_of(build.env("CARGO_PROFILE_RELEASE_STRIP", "none"))?;
        Ok(folder)
    }

    /// Has cargo download the package as a dependency, and copies it to `folder`.
    fn fetch(&self, folder: &Path) -> io::Result<()> {
        let (name, version) = (self.name, self.version);
        let scratch = tempfile::tempdir_in(folder.parent().expect("it is in the work folder"))?;
        let manifest = format!(
            "[package]\nname = 'fetch'\n[lib]\npath = 'none.rs'\n[workspace]\n[dependencies]\n\
             {name} = {{ version = '={version}', default-features = false }}"
        );
        fs::write(scratch.path().join("Cargo.toml"), manifest)?;
        let mut vendor = cargo("vendor", scratch.path());
        stdout_of(vendor.args(["--respect-source-config", "--versioned-dirs"]))?;
        let source = scratch.path().join(format!("vendor/{name}-{version}"));
        // Or else cargo would take it for a stray member of this workspace.
        let manifest = source.join("Cargo.toml");
        fs::write(
            &manifest,
            fs::read_to_string(&manifest)? + "\n[workspace]\n",
        )?;
        fs::rename(source, folder)
    }
}

fn cargo(subcommand: &str, folder: &Path) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.arg(subcommand).current_dir(folder);
    cargo
}
