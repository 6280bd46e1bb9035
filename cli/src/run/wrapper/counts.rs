//! Which bodies are timed, and how many are skipped, in a crate and all that it depends on.
//!
//! Each crate saves its counts beside its output, so a program's sum is right when cargo finds a
//! library fresh. The wrapper prints the sum as compiler output, which cargo replays likewise.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::invocation::Invocation;
use crate::run::config::WrapperConfig;
use crate::run::rewrite::Skip;
use crate::terminal::say;

const EXTENSION: &str = "ringtrace-counts";

#[derive(Default, Serialize, Deserialize)]
pub struct Counts {
    pub package: String,
    pub timed: usize,
    /// The name and the location of each timed body.
    pub functions: BTreeSet<(String, String)>,
    pub skipped: BTreeMap<Skip, usize>,
    /// The `--exclude-fn` patterns that name something here.
    pub matched: BTreeSet<String>,
}

/// By unit, so that one reached along two paths counts once.
#[derive(Default, Serialize, Deserialize)]
pub struct CountsByCrate(BTreeMap<String, Counts>);

impl CountsByCrate {
    pub fn of_dependencies(unit: &Invocation) -> Self {
        let read = |dependency: &str| {
            let library = Path::new(dependency.split_once('=')?.1);
            // Anything else is a procedural macro, whose dependencies are not in the program.
            let extension = library.extension()?;
            (extension == "rlib" || extension == "rmeta").then_some(())?;
            let stem = library.file_stem()?.to_str()?.strip_prefix("lib")?;
            let text = fs::read(library.with_file_name(format!("{stem}.{EXTENSION}"))).ok()?;
            serde_json::from_slice::<Self>(&text).ok()
        };
        let all = unit.values("--extern").filter_map(read);
        Self(all.flat_map(|totals| totals.0).collect())
    }

    pub fn add(&mut self, unit: &Invocation, counts: Counts) {
        self.0.insert(unit.id(), counts);
    }

    pub fn timed(&self) -> usize {
        self.0.values().map(|counts| counts.timed).sum()
    }

    /// The names that are timed in more than one place, in these crates and `own` together. They are sorted.
    pub fn shared_names(&self, own: &Counts) -> Vec<String> {
        let crates = self.0.values().chain([own]);
        let functions: BTreeSet<_> = crates.flat_map(|counts| &counts.functions).collect();
        let names: Vec<_> = functions.into_iter().map(|(name, _)| name).collect();
        let shared = names.chunk_by(|a, b| a == b).filter(|same| same.len() > 1);
        shared.map(|same| same[0].clone()).collect()
    }

    pub fn skipped(&self) -> BTreeMap<Skip, usize> {
        let mut skipped = BTreeMap::<Skip, usize>::new();
        for (&why, count) in self.0.values().flat_map(|counts| &counts.skipped) {
            *skipped.entry(why).or_default() += count;
        }
        skipped
    }

    pub fn save(&self, unit: &Invocation) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let path = unit.output(EXTENSION);
        fs::write(&path, serde_json::to_vec(self)?)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Prints what is skipped in a program, and the patterns that name nothing in it.
    pub fn report(&self, program: &str, config: &WrapperConfig) {
        let skipped = self.skipped();
        if !skipped.is_empty() {
            let reasons = skipped
                .iter()
                .map(|(why, n)| format!("{n} {}", why.label()));
            say(&format!(
                "{program}: functions and closures: {} {}, {} skipped ({})",
                self.timed(),
                config.probe.participle(),
                skipped.values().sum::<usize>(),
                reasons.collect::<Vec<_>>().join(", ")
            ));
        }
        for name in config.sampling.iter().flat_map(|it| &it.counted_crates) {
            if !self.0.values().any(|unit| unit.package == *name) {
                say(&format!(
                    "{program}: --count-crate {name:?} matches no dependency"
                ));
            }
        }
        for pattern in &config.excluded {
            if !self.0.values().any(|unit| unit.matched.contains(pattern)) {
                say(&format!(
                    "{program}: --exclude-fn {pattern:?} matches no function"
                ));
            }
        }
    }
}
