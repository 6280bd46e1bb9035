//! One call of `rustc` by cargo, as a list of arguments that can be read and changed.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::run::RUNTIME_CRATE;
use crate::run::config::{NEEDS_TIMERS_VARIABLE, Runtime};
use crate::run::files::digest;

#[derive(Clone)]
pub struct Invocation {
    rustc: OsString,
    words: Vec<String>,
    /// The index of the crate root in `words`.
    input: usize,
    /// The arguments came in a file, being too many for a command line.
    uses_file: bool,
}

impl Invocation {
    /// None if the call compiles none of cargo's crates, as with `rustc -vV` or a call from a build script.
    pub fn parse(rustc: &OsStr, words: &[OsString]) -> Option<Self> {
        let words = words.iter().map(|word| word.to_str().map(String::from));
        let mut words: Vec<_> = words.collect::<Option<_>>()?;
        let file = words.last().and_then(|last| last.strip_prefix('@'));
        let uses_file = words.len() == 1 && file.is_some();
        if let Some(file) = file.filter(|_| uses_file) {
            let text = fs::read_to_string(file).ok()?;
            words = text.lines().map(String::from).collect();
        }
        // Cargo begins with `--crate-name NAME --edition=YEAR ROOT`.
        let input = 2 + words.iter().skip(2).position(|w| !w.starts_with('-'))?;
        let is_from_cargo = words[0] == "--crate-name"
            && env::var("CARGO_CRATE_NAME").is_ok_and(|name| name == words[1]);
        let unit = Self {
            rustc: rustc.into(),
            words,
            input,
            uses_file,
        };
        (is_from_cargo && unit.value("--out-dir").is_some()).then_some(unit)
    }

    /// The values of an option, whether written `--name=value` or `--name value`.
    pub fn values<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.words.iter().enumerate().filter_map(move |(at, word)| {
            match word.strip_prefix(name)? {
                "" => self.words.get(at + 1).map(String::as_str),
                rest => rest.strip_prefix('='),
            }
        })
    }

    pub fn value(&self, name: &str) -> Option<&str> {
        self.values(name).next()
    }

    pub fn add(&mut self, name: &str, value: impl Into<String>) {
        self.words.extend([name.into(), value.into()]);
    }

    pub fn add_runtime(&mut self, runtime: &Runtime) {
        for file in &runtime.files {
            self.add("--extern", format!("{RUNTIME_CRATE}={}", file.display()));
        }
    }

    /// Replaces every use of an option. The new one goes last, so the index of the input stays valid.
    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.remove(name);
        self.add(name, value);
    }

    /// Removes every use of an option that takes a value, and comes after the input.
    pub fn remove(&mut self, name: &str) {
        let mut is_value = false;
        self.words.retain(|word| {
            let is_joined = word.strip_prefix(name).is_some_and(|r| r.starts_with('='));
            let was_value = std::mem::replace(&mut is_value, word == name);
            !(was_value || is_value || is_joined)
        });
    }

    /// Replaces each `-C` option with what `change` makes of it, or removes it for `None`.
    pub fn change_codegen(&mut self, change: impl Fn(&str) -> Option<String>) {
        let mut rest = self.words.split_off(self.input + 1).into_iter();
        while let Some(word) = rest.next() {
            let option = match &*word {
                "-C" | "--codegen" => rest.next(),
                _ => {
                    (word.strip_prefix("-C").or(word.strip_prefix("--codegen="))).map(String::from)
                }
            };
            match option {
                Some(option) => change(&option)
                    .into_iter()
                    .for_each(|it| self.add("-C", it)),
                None => self.words.push(word),
            }
        }
    }

    pub fn codegen(&self, name: &str) -> Option<&str> {
        self.values("-C")
            .find_map(|option| option.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn has_word(&self, part: &str) -> bool {
        self.words.iter().any(|word| word.contains(part))
    }

    pub fn crate_name(&self) -> &str {
        &self.words[1]
    }

    /// The name of its package, with `_` for `-`.
    pub fn package(&self) -> String {
        env::var("CARGO_PKG_NAME")
            .unwrap_or_default()
            .replace('-', "_")
    }

    pub fn input(&self) -> &Path {
        Path::new(&self.words[self.input])
    }

    pub fn set_input(&mut self, path: &Path) {
        self.words[self.input] = path.display().to_string();
    }

    pub fn out_dir(&self) -> &Path {
        Path::new(self.value("--out-dir").unwrap_or("."))
    }

    /// What the names of this unit's files have in common.
    fn stem(&self) -> String {
        let extra = self.codegen("extra-filename").unwrap_or("");
        format!("{}{extra}", self.crate_name())
    }

    /// A unique name. The stem is not enough: cargo may give two crates one stem in different folders.
    pub fn id(&self) -> String {
        format!("{}-{}", self.crate_name(), digest(self.output("")))
    }

    /// A file of this unit's own, beside the compiler's.
    pub fn output(&self, extension: &str) -> PathBuf {
        self.out_dir().join(format!("{}.{extension}", self.stem()))
    }

    fn is_any_of(&self, types: &[&str]) -> bool {
        self.values("--crate-type").any(|ty| types.contains(&ty))
    }

    pub fn is_test(&self) -> bool {
        self.words.iter().any(|word| word == "--test") || self.values("--cfg").any(|c| c == "test")
    }

    pub fn is_program(&self) -> bool {
        self.is_test() || self.is_any_of(&["bin"])
    }

    /// A program, or a library that is linked into one.
    pub fn is_part_of_program(&self) -> bool {
        self.is_program() || (self.is_any_of(&["lib", "rlib"]) && !self.is_any_of(&["dylib"]))
    }

    /// Whether the C library is linked statically.
    pub fn is_static(&self) -> bool {
        let options = self.words.iter().map(|word| word.trim_start_matches("-C"));
        let features = options.filter_map(|option| option.strip_prefix("target-feature="));
        let setting =
            (features.flat_map(|list| list.split(','))).rfind(|it| it.ends_with("crt-static"));
        let is_musl = self
            .value("--target")
            .is_some_and(|it| it.ends_with("musl"));
        setting.map_or(is_musl, |setting| setting.starts_with('+'))
    }

    pub fn runs_at_build_time(&self) -> bool {
        let is_script = self.crate_name().starts_with("build_script_")
            && self.is_any_of(&["bin"])
            && env::var_os("CARGO_BIN_NAME").is_none();
        is_script || self.is_any_of(&["proc-macro"])
    }

    /// Whether this is the program that `ringtrace run` will start.
    pub fn is_about_to_run(&self) -> bool {
        let is_set = |name| env::var_os(name).is_some();
        self.is_program()
            && !self.runs_at_build_time()
            && is_set("CARGO_PRIMARY_PACKAGE")
            && is_set(NEEDS_TIMERS_VARIABLE)
    }

    pub fn command(&self) -> Result<Command> {
        let mut command = Command::new(&self.rustc);
        if self.uses_file {
            let file = self.output("ringtrace-args");
            fs::write(&file, self.words.join("\n"))
                .with_context(|| format!("cannot write {}", file.display()))?;
            command.arg(format!("@{}", file.display()));
        } else {
            command.args(&self.words);
        }
        Ok(command)
    }
}
