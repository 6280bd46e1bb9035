//! A copy of the files of one crate, with timers or counters in its code.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use super::counts::Counts;
use super::invocation::Invocation;
use super::places::{Places, root};
use crate::run::config::{Probe, WrapperConfig};
use crate::run::files::{self, without_parent_folders};
use crate::run::rewrite::{
    self, Body, Counters, CrateIndex, Edit, Include, RUNTIME_CRATE, Skip, Splicer, Treatment,
};

const WRAP_MALLOC: &str = "link-arg=-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free,--wrap=posix_memalign,--wrap=aligned_alloc,--wrap=memalign";

struct Source {
    /// As the compiler names it.
    path: PathBuf,
    text: String,
    includes: Vec<Include>,
    bodies: Vec<Body>,
}

pub struct Mirror<'a> {
    unit: &'a Invocation,
    places: Places,
    /// The crate root comes first.
    sources: Vec<Source>,
    /// Files that the crate reads as data.
    data: Vec<PathBuf>,
    matched: BTreeSet<String>,
    probe: Probe,
    /// The root gets a global allocator. Only the compiler knows whether the program has one already.
    pub adds_allocator: bool,
    /// The root hides the C library's `malloc`. Only the linker knows whether the program has one already, which it then wraps.
    pub hides_malloc: bool,
}

impl<'a> Mirror<'a> {
    /// Finds the bodies in those of `paths` that are code. Nothing is written yet.
    pub fn read(
        unit: &'a Invocation,
        mut paths: Vec<PathBuf>,
        folder: &Path,
        config: &WrapperConfig,
    ) -> Result<Self> {
        let (mut crate_index, mut sources) = (CrateIndex::default(), Vec::new());
        let out_dir = env::var_os("OUT_DIR").filter(|_| cfg!(unix));
        // Of the files named by an absolute path, only generated code is redirected.
        paths.retain(|path| {
            root(path) == ""
                || unit.input().is_absolute()
                || out_dir.as_ref().is_some_and(|dir| path.starts_with(dir))
        });
        while let Some(at) = (paths.iter().position(|path| path == unit.input()))
            .or_else(|| paths.iter().position(|path| crate_index.is_code(path)))
        {
            let path = paths.swap_remove(at);
            let text = fs::read_to_string(&path)
                .with_context(|| format!("cannot read {}", path.display()))?;
            sources.push(Source {
                includes: crate_index.read(&text),
                bodies: Vec::new(),
                path,
                text,
            });
        }
        let mut matched = BTreeSet::new();
        for source in sources.iter_mut().filter(|_| config.probe != Probe::Heap) {
            let file = display_name(&source.path);
            source.bodies = rewrite::find_bodies(
                &source.text,
                &crate_index,
                unit.is_program(),
                unit.is_test(),
            );
            for body in &mut source.bodies {
                let names =
                    |pattern: &&String| rewrite::exclude(body, pattern, unit.crate_name(), &file);
                matched.extend(config.excluded.iter().filter(names).cloned());
            }
        }
        // A file left from an earlier build could make a module ambiguous.
        let folder = folder.join("mirror");
        let _ = fs::remove_dir_all(&folder);
        Ok(Self {
            unit,
            places: Places::new(&folder, &env::current_dir()?),
            sources,
            data: paths,
            matched,
            probe: config.probe,
            adds_allocator: config.probe == Probe::Allocations && unit.is_program(),
            hides_malloc: config.probe == Probe::Heap && unit.is_program() && !unit.is_static(),
        })
    }

    /// Whether the crate may be built without `std`.
    pub fn may_be_no_std(&self) -> bool {
        let root = self.sources.first();
        root.is_some_and(|root| rewrite::may_be_no_std(&root.text))
    }

    /// Writes the files, and returns the invocation that compiles them.
    pub fn write(&self, shared_names: &[String]) -> Result<Invocation> {
        for path in self.data.iter().filter(|path| path.is_file()) {
            let data = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            files::write_if_changed(&self.places.of(path), &data)?;
        }
        let code: Vec<_> = (self.sources.iter())
            .filter_map(|source| source.path.canonicalize().ok())
            .collect();
        let bodies = self.sources.iter().flat_map(|source| &source.bodies);
        let mut counters = Counters::new(bodies, self.probe == Probe::Allocations);
        // The root is written last, since the same file may also be listed under another path.
        for (index, source) in self.sources.iter().enumerate().rev() {
            let includes = source.includes.iter();
            let edits = includes.filter_map(|include| self.redirect(source, include, &code));
            let (is_root, is_program) = (index == 0, self.unit.is_program());
            let is_2015 = self.unit.value("--edition").is_none_or(|e| e == "2015");
            let text = if self.probe == Probe::Timers {
                let splicer = Splicer {
                    crate_name: self.unit.crate_name(),
                    file: &display_name(&source.path),
                    is_root,
                    is_program,
                    is_2015,
                    shared_names,
                };
                splicer.splice(&source.text, &source.bodies, edits.collect())
            } else if self.probe == Probe::Heap {
                let own = rewrite::allocator::edits(&source.text).into_iter();
                let mut text = rewrite::assemble(&source.text, own.chain(edits), is_root, is_2015);
                if is_root && is_program {
                    let how = if self.hides_malloc { "hide" } else { "wrap" };
                    text += &format!("\n::{RUNTIME_CRATE}::program!({how});");
                }
                text
            } else {
                let path = without_parent_folders(&std::path::absolute(&source.path)?);
                let own = counters
                    .edits(&path, &source.text, &source.bodies)
                    .into_iter();
                let mut text = rewrite::assemble(&source.text, own.chain(edits), is_root, is_2015);
                if is_root {
                    text += &counters.declarations(is_program, self.adds_allocator);
                }
                text
            };
            files::write_if_changed(&self.places.of(&source.path), text.as_bytes())?;
        }

        let mut unit = self.unit.clone();
        if self.probe == Probe::Heap && unit.is_program() && !self.hides_malloc {
            unit.add("-C", WRAP_MALLOC);
        }
        let input = self.unit.input();
        unit.set_input(&self.places.of(input));
        let files = self
            .sources
            .iter()
            .map(|source| &source.path)
            .chain(&self.data);
        for mapping in self.places.remappings(files.map(PathBuf::as_path)) {
            unit.add("--remap-path-prefix", mapping);
        }
        Ok(unit)
    }

    /// Sends an include of generated code to the mirror, and one of code as data to the real file.
    fn redirect(&self, source: &Source, include: &Include, code: &[PathBuf]) -> Option<Edit> {
        let (folder, bytes) = match include {
            Include::Generated { bytes } if cfg!(unix) => {
                (self.places.absolute_tree.clone(), bytes)
            }
            Include::Data { path, bytes } if Path::new(path).is_relative() => {
                let folder = std::path::absolute(&source.path).ok()?.parent()?.join("");
                let is_code = code.contains(&folder.join(path).canonicalize().ok()?);
                is_code.then_some((folder, bytes))?
            }
            _ => return None,
        };
        Some(Edit {
            bytes: bytes.clone(),
            before: format!("concat!({:?},", folder.to_str()?),
            after: ")".into(),
        })
    }

    /// Takes the timers out of the bodies around these lines, or with `whole_files` out of their
    /// files. Returns whether there were any.
    pub fn remove_timers(&mut self, places: &[(String, usize)], whole_files: bool) -> bool {
        let mut any = false;
        for source in &mut self.sources {
            let here = places
                .iter()
                .filter(|(file, _)| source.path == Path::new(file));
            let lines: Vec<_> = here.map(|&(_, line)| line).collect();
            let timed: Vec<_> = (source.bodies.iter_mut())
                .filter(|body| body.skipped().is_none())
                .collect();
            // Bodies come outermost first, so the last one around a line is the innermost.
            let innermost: Vec<_> = (lines.iter())
                .filter_map(|line| timed.iter().rposition(|body| body.lines.contains(line)))
                .collect();
            for (index, body) in timed.into_iter().enumerate() {
                if innermost.contains(&index) || (whole_files && !lines.is_empty()) {
                    body.treatment = Treatment::Skip(Skip::DidNotCompile);
                    any = true;
                }
            }
        }
        any
    }

    /// If the crate is compiled `unchanged`, the bodies that could be timed count under that reason.
    pub fn counts(&self, unchanged: Option<Skip>) -> Counts {
        let mut counts = Counts {
            matched: self.matched.clone(),
            ..Counts::default()
        };
        for source in &self.sources {
            let file = display_name(&source.path);
            for body in &source.bodies {
                if let Some(why) = body.skipped().or(unchanged) {
                    *counts.skipped.entry(why).or_default() += 1;
                } else {
                    counts.timed += 1;
                    let function = (body.name.clone(), body.location(&file));
                    counts.functions.insert(function);
                }
            }
        }
        counts
    }
}

/// A file's name in the table: without `..`, and from the workspace's root if it is in there.
fn display_name(path: &Path) -> String {
    let plain = without_parent_folders(path);
    let root = env::current_dir().unwrap_or_default();
    let short = plain.strip_prefix(root).unwrap_or(&plain);
    short.display().to_string()
}
