//! Joins the sampled addresses and the counted sites into one list of functions.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::counts::Site;
use super::linux::CpuTime;
use super::stacks::{Frame, Samples, Weight};
use super::symbols::names::without_closures;
use super::symbols::{self, Symbol};
use super::unwind::{Address, STACK_BYTES};
use crate::profile::{Function, Owner, Recording, Run, Sampler, Stack};
use crate::run::{RUNTIME_CRATE, Workspace};

/// The modules of the runtime that call none of the program's code. A sample in one is overhead.
const OVERHEAD_MODULES: [&str; 2] = ["counters", "shared"];

pub struct Functions<'a> {
    workspace: &'a Workspace,
    all: Vec<Function>,
    /// By name, file and line.
    indices: HashMap<(String, String, u32), u32>,
    /// By file: each site that was reached, and its function.
    sites: HashMap<PathBuf, Vec<(Site, u32)>>,
    owners: HashMap<PathBuf, Owner>,
}

/// What is at an address.
#[derive(Default)]
struct Code {
    /// Innermost first, without the runtime's.
    functions: Vec<u32>,
    is_overhead: bool,
}

impl<'a> Functions<'a> {
    pub fn new(workspace: &'a Workspace, sites: Vec<Site>) -> Self {
        let mut this = Self {
            workspace,
            all: Vec::new(),
            indices: HashMap::new(),
            sites: HashMap::new(),
            owners: HashMap::new(),
        };
        for site in sites {
            if site.calls == 0 && site.allocations.count == 0 {
                continue;
            }
            // The body of an `async fn`, or one that an attribute wraps, is a closure to the compiler.
            let path = &site.paths[0];
            let name = if site.is_closure {
                path
            } else {
                without_closures(path).0
            };
            let index = match site.calls {
                0 => this.label("[no counted function]"),
                _ => this.function(name, &site.file, site.line),
            };
            let function = &mut this.all[index as usize];
            function.calls =
                Some(function.calls.unwrap_or(0) + site.calls).filter(|&calls| calls > 0);
            if site.allocations.count > 0 {
                let sum = function.allocations.get_or_insert_default();
                sum.count += site.allocations.count;
                sum.bytes += site.allocations.bytes;
            }
            this.sites
                .entry(site.file.clone())
                .or_default()
                .push((site, index));
        }
        this
    }

    pub fn into_recording(mut self, samples: &Samples, cpu: CpuTime, mut run: Run) -> Recording {
        let code = self.resolve(samples);
        let mut stacks = HashMap::<Vec<u32>, Weight>::new();
        let (mut sampled, mut truncated) = (0, 0);
        for (frames, weight) in samples.iter() {
            let (mut functions, mut is_overhead) = (Vec::new(), false);
            for frame in frames {
                match frame {
                    Frame::Code(address) => {
                        functions.extend(&code[&address].functions);
                        is_overhead |= code[&address].is_overhead;
                    }
                    Frame::Kernel => functions.push(self.function("[kernel]", Path::new(""), 0)),
                    Frame::StartOrExit => functions.push(self.label("[process start and exit]")),
                    Frame::Program(binary) => {
                        let name = samples.binaries.all[binary as usize].name();
                        functions.push(self.label(&format!("[{name}]")));
                    }
                    Frame::Truncated => {
                        functions.push(self.label("[truncated]"));
                        truncated += weight.cpu_nanos;
                    }
                }
            }
            sampled += weight.cpu_nanos;
            if is_overhead || functions.is_empty() {
                run.counter_nanos += weight.cpu_nanos;
            } else {
                functions.reverse();
                stacks.entry(functions).or_default().add(weight);
            }
        }
        if truncated > (sampled / 100).max(5 * run.period_nanos) {
            run.warnings.push(format!(
                "{}% of the samples lack their outer frames, so some totals are too low; a sample has {} KiB of a stack",
                truncated * 100 / sampled,
                STACK_BYTES >> 10
            ));
        }

        let rest = (cpu.user + cpu.kernel).saturating_sub(sampled);
        let kernel = match run.sampler {
            Sampler::PerfEventsUserOnly => rest.min(cpu.kernel),
            _ => 0,
        };
        for (name, nanos) in [("[kernel]", kernel), ("[not sampled]", rest - kernel)] {
            if nanos > 0 {
                stacks.entry(vec![self.label(name)]).or_default().cpu_nanos += nanos;
            }
        }
        self.finish(stacks, run)
    }

    /// Sorts the stacks, and leaves out the functions that only overhead was sampled in.
    fn finish(self, stacks: HashMap<Vec<u32>, Weight>, run: Run) -> Recording {
        let is_counted = |it: &Function| it.calls.is_some() || it.allocations.is_some();
        let mut is_used: Vec<_> = self.all.iter().map(is_counted).collect();
        for &function in stacks.keys().flatten() {
            is_used[function as usize] = true;
        }
        let (mut functions, mut moved_to) = (Vec::new(), Vec::new());
        for (function, is_used) in self.all.into_iter().zip(is_used) {
            moved_to.push(functions.len() as u32);
            functions.extend(is_used.then_some(function));
        }
        let stacks = stacks.into_iter().map(|(frames, weight)| Stack {
            frames: frames
                .into_iter()
                .map(|old| moved_to[old as usize])
                .collect(),
            samples: weight.samples,
            cpu_nanos: weight.cpu_nanos,
            wait_nanos: weight.wait_nanos,
        });
        let mut stacks: Vec<_> = stacks.collect();
        stacks.sort_by(|a, b| a.frames.cmp(&b.frames));
        Recording {
            run,
            functions,
            stacks,
        }
    }

    fn resolve(&mut self, samples: &Samples) -> HashMap<Address, Code> {
        let mut addresses = vec![BTreeSet::new(); samples.binaries.all.len()];
        for frame in samples.iter().flat_map(|(frames, _)| frames) {
            if let Frame::Code(Address { binary, address }) = frame {
                addresses[binary as usize].insert(address);
            }
        }
        let runtime = format!("{RUNTIME_CRATE}::");
        let mut resolved = HashMap::new();
        for (binary, addresses) in (0..).zip(addresses).filter(|(_, all)| !all.is_empty()) {
            let file = &samples.binaries.all[binary as usize];
            for (address, symbols) in symbols::resolve(file, &Vec::from_iter(addresses)) {
                let mut code = Code::default();
                for symbol in symbols {
                    match symbol.path.trim_start_matches('<').strip_prefix(&runtime) {
                        Some(path) => {
                            code.is_overhead |=
                                OVERHEAD_MODULES.iter().any(|it| path.starts_with(it))
                        }
                        None => code.functions.push(self.of_symbol(&symbol)),
                    }
                }
                resolved.insert(Address { binary, address }, code);
            }
        }
        resolved
    }

    fn of_symbol(&mut self, symbol: &Symbol) -> u32 {
        let name = match symbol.is_async_body {
            true => without_closures(&symbol.path).0,
            false => &symbol.path,
        };
        let counted = self.counted(symbol, name);
        counted.unwrap_or_else(|| self.function(name, &symbol.file, symbol.line))
    }

    /// The counted function that `symbol` is. The compiler spells some paths in two ways, and a macro or a
    /// closure can put several functions on one line, so neither the path nor the line is enough alone.
    fn counted(&self, symbol: &Symbol, name: &str) -> Option<u32> {
        fn last_part(path: &str) -> (Option<&str>, usize) {
            let (parent, depth) = without_closures(path);
            (parent.rsplit("::").next(), depth)
        }
        let candidates = self
            .sites
            .get(&symbol.file)?
            .iter()
            .filter_map(|(site, index)| {
                let own = &self.all[*index as usize].name;
                let has_path = own == name || site.paths.contains(&symbol.path);
                let has_line = (site.line..=site.body_line).contains(&symbol.line);
                let rank = match (has_path, has_line) {
                    (true, true) => 0,
                    (false, true) if last_part(own) == last_part(name) => 1,
                    (true, false) if !site.is_closure => 2,
                    _ => return None,
                };
                Some((rank, *index))
            });
        candidates.min().map(|(_, index)| index)
    }

    fn label(&mut self, name: &str) -> u32 {
        let index = self.function(name, Path::new(""), 0);
        self.all[index as usize].owner = Owner::Label;
        index
    }

    fn function(&mut self, name: &str, file: &Path, line: u32) -> u32 {
        let short = file.strip_prefix(&self.workspace.root).unwrap_or(file);
        let key = (name.to_owned(), short.to_string_lossy().into_owned(), line);
        *self
            .indices
            .entry(key)
            .or_insert_with_key(|(name, short, _)| {
                let owner = self.owners.entry(file.into());
                let owner = *owner.or_insert_with(|| owner_of(file, self.workspace));
                self.all.push(Function {
                    name: name.clone(),
                    file: short.clone(),
                    line,
                    // The compiler declares its glue for the allocator in the user's file.
                    owner: if name.starts_with("__rustc::") {
                        Owner::System
                    } else {
                        owner
                    },
                    ..Function::default()
                });
                self.all.len() as u32 - 1
            })
    }
}

fn owner_of(file: &Path, workspace: &Workspace) -> Owner {
    let is_std = file.starts_with("/rustc")
        || file.starts_with("/rust/deps")
        || file
            .ancestors()
            .any(|folder| folder.ends_with("lib/rustlib"));
    // Code that is not Rust is a dependency's if it is in a package.
    let package = file
        .ancestors()
        .find(|folder| folder.join("Cargo.toml").is_file());
    let is_rust = file.extension().is_some_and(|extension| extension == "rs");
    if is_std || !file.is_absolute() || (package.is_none() && !is_rust) {
        Owner::System
    } else if workspace.contains(file, package) {
        Owner::Workspace
    } else {
        Owner::Dependency
    }
}
