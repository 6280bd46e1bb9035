//! Joins the sampled addresses and the counted sites into one list of functions.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use ringtrace::__private::{format_nanos, nanos};
use ringtrace_stacks::symbols::names::without_closures;
use ringtrace_stacks::symbols::{self, Symbol, Symbols};
use ringtrace_stacks::{Frame, Method, Outcome, Weight};

use super::Sampled;
use super::counts::{Counts, Site};
use super::owner::Owners;
use crate::profile::{Function, Line, Owner, Recording, Run, Sampler, Stack, lines};
use crate::run::{RUNTIME_CRATE, Workspace, without_parent_folders};

/// The modules of the runtime that call none of the program's code. A sample in one is overhead.
const OVERHEAD_MODULES: [&str; 2] = ["counters", "shared"];

/// A function, and the line that it is at.
type Location = (u32, Line);

pub struct Functions<'a> {
    /// Its times are sums until the end.
    recording: Recording,
    runs: u32,
    owners: Owners<'a>,
    /// By name, file and line.
    indices: HashMap<(String, String, u32), u32>,
    /// By file: each site that was reached, and its function.
    sites: HashMap<PathBuf, Vec<(Site, u32)>>,
}

/// What is at an address.
#[derive(Default)]
struct Code {
    /// Innermost first, without the runtime's.
    locations: Vec<Location>,
    /// The function that is called here, if known.
    callee: Option<u32>,
    is_overhead: bool,
}

impl<'a> Functions<'a> {
    /// `run` says what is run.
    pub fn new(workspace: &'a Workspace, counts: Counts, mut run: Run) -> Self {
        (run.counts_calls, run.counts_allocations) =
            (!counts.sites.is_empty(), counts.has_allocations);
        run.warnings.extend(counts.warnings);
        let mut this = Self {
            recording: Recording {
                run,
                ..Recording::default()
            },
            runs: 0,
            owners: Owners::new(workspace),
            indices: HashMap::new(),
            sites: HashMap::new(),
        };
        for site in counts.sites {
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
            let function = &mut this.recording.functions[index as usize];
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

    /// Adds the samples of one run. A stripped binary's symbols may be in one of the `debug_files`.
    pub fn add_run(&mut self, Sampled { outcome, heap }: Sampled, debug_files: &[PathBuf]) {
        if let Some(heap) = heap {
            let period = heap.period;
            let known = self.recording.run.heap.get_or_insert(heap);
            known.period = known.period.max(period);
        }
        let samples = &outcome.samples;
        let symbols = Symbols::new(samples, debug_files);
        let code: HashMap<_, _> = symbols
            .code
            .into_iter()
            .map(|(address, code)| (address, self.code(code)))
            .collect();
        let mut stacks = HashMap::<Vec<Location>, Weight>::new();
        let (mut sampled, mut truncated) = (0, 0);
        for (frames, weight) in samples.iter() {
            let (mut stack, mut is_overhead, mut is_caller) =
                (Vec::<Location>::new(), false, false);
            for frame in frames {
                let function = match frame {
                    Frame::Code(address) => {
                        let code = &code[&address];
                        // The function that was called has left the stack by a tail call.
                        let has_left = |callee: &u32| {
                            is_caller && stack.last().is_some_and(|it| it.0 != *callee)
                        };
                        stack.extend(code.callee.filter(has_left).map(|it| (it, Line::default())));
                        stack.extend(&code.locations);
                        (is_overhead, is_caller) = (is_overhead || code.is_overhead, true);
                        continue;
                    }
                    Frame::Kernel => self.special("[kernel]", Owner::System),
                    Frame::StartOrExit => self.label("[process start and exit]"),
                    Frame::Program(binary) => {
                        self.label(&format!("[{}]", samples.program_name(binary)))
                    }
                    Frame::Truncated => {
                        truncated += weight.cpu_nanos;
                        self.label("[truncated]")
                    }
                };
                stack.push((function, Line::default()));
            }
            sampled += weight.cpu_nanos;
            if is_overhead || stack.is_empty() {
                self.recording.run.counter_nanos += weight.cpu_nanos;
            } else {
                stack.reverse();
                stacks.entry(stack).or_default().add(weight);
            }
        }

        let rest = outcome
            .cpu_nanos
            .saturating_sub(sampled + outcome.overhead_nanos);
        let kernel = rest.min(outcome.hidden_kernel_nanos);
        for (name, nanos) in [("[kernel]", kernel), ("[not sampled]", rest - kernel)] {
            if nanos > 0 {
                stacks
                    .entry(vec![(self.label(name), Line::default())])
                    .or_default()
                    .cpu_nanos += nanos;
            }
        }
        let mut stacks = Vec::from_iter(stacks);
        stacks.sort_by(|a, b| a.0.cmp(&b.0));
        for (stack, weight) in stacks {
            let (frames, mut lines): (Vec<_>, Vec<_>) = stack.into_iter().unzip();
            if lines.iter().all(|it| *it == Line::default()) {
                lines.clear();
            }
            let Weight {
                samples,
                cpu_nanos,
                wait_nanos,
                held,
            } = weight;
            self.recording.stacks.push(Stack {
                frames,
                lines,
                run: self.runs,
                samples,
                cpu_nanos,
                wait_nanos,
                held,
            });
        }

        let is_much = truncated > (sampled / 100).max(20 * samples.period_nanos());
        let truncated = is_much.then(|| {
            format!(
                "{}% of the samples lack their outer frames, so some totals are too low",
                truncated * 100 / sampled
            )
        });
        self.add_facts(&outcome, truncated.into_iter().chain(symbols.warnings));
    }

    fn add_facts(&mut self, outcome: &Outcome, warnings: impl Iterator<Item = String>) {
        let run = &mut self.recording.run;
        run.sampler = match outcome.method {
            Method::PerfEvents => Sampler::PerfEvents,
            Method::PerfEventsUserOnly => Sampler::PerfEventsUserOnly,
            Method::Timers => Sampler::Timer,
            Method::None => Sampler::None,
        };
        if let Some((time, reason)) = outcome.handover {
            let time = format_nanos(nanos(time));
            run.handover = Some(format!(
                "after {time} a timer on each thread's CPU time took over, since perf events {reason}"
            ));
        }
        run.wall_nanos += nanos(outcome.wall);
        run.period_nanos += outcome.samples.period_nanos();
        run.sampler_nanos += outcome.overhead_nanos;
        for warning in warnings.chain(outcome.warnings.iter().cloned()) {
            // Another run may have said the same with other figures.
            let words = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
            if !run.warnings.iter().any(|it| words(it) == words(&warning)) {
                run.warnings.push(warning);
            }
        }
        self.runs += 1;
    }

    /// Takes the mean of the runs, and leaves out the functions that only overhead was sampled in.
    pub fn finish(self) -> Recording {
        let mut recording = self.recording;
        recording.drop_unused_functions();
        let run = &mut recording.run;
        run.repeats = self.runs - 1;
        let times = recording
            .stacks
            .iter_mut()
            .flat_map(|it| [&mut it.cpu_nanos, &mut it.wait_nanos]);
        for time in times.chain([
            &mut run.wall_nanos,
            &mut run.period_nanos,
            &mut run.sampler_nanos,
            &mut run.counter_nanos,
        ]) {
            *time /= u64::from(self.runs);
        }
        for held in recording.stacks.iter_mut().flat_map(|it| &mut it.held) {
            held.value /= u64::from(self.runs);
            held.variance /= f64::from(self.runs).powi(2);
        }
        let own = recording
            .functions
            .iter()
            .filter(|it| it.owner == Owner::Workspace)
            .map(|it| &it.file);
        for file in own.chain(
            recording
                .files
                .iter()
                .filter(|it| Path::new(it).is_relative()),
        ) {
            let path = self.owners.workspace.root.join(file);
            if !run.sources.contains_key(file)
                && path.is_file()
                && let Ok(bytes) = fs::read(path)
            {
                run.sources.insert(file.clone(), lines::checksum(&bytes));
            }
        }
        recording
    }

    fn code(&mut self, found: symbols::Code) -> Code {
        fn in_runtime(symbol: &Symbol) -> Option<&str> {
            symbol
                .path
                .trim_start_matches('<')
                .strip_prefix(RUNTIME_CRATE)?
                .strip_prefix("::")
        }
        let callee = found.callee.filter(|it| in_runtime(it).is_none());
        let mut code = Code {
            callee: callee.map(|it| self.location(&it).0),
            ..Code::default()
        };
        for symbol in &found.functions {
            match in_runtime(symbol) {
                Some(path) => {
                    code.is_overhead |= OVERHEAD_MODULES.iter().any(|it| path.starts_with(it))
                }
                None => code.locations.push(self.location(symbol)),
            }
        }
        code
    }

    fn location(&mut self, symbol: &Symbol) -> Location {
        let name = match symbol.is_async_body {
            true => without_closures(&symbol.path).0,
            false => &symbol.path,
        };
        let [file, at] = [&symbol.declared, &symbol.at].map(|it| without_parent_folders(&it.file));
        let counted = self.counted(symbol, &file, name);
        let index = counted.unwrap_or_else(|| self.function(name, &file, symbol.declared.line));
        if symbol.is_system {
            self.recording.functions[index as usize].owner = Owner::System;
        }
        let other_file = (at != file && symbol.at.line > 0).then(|| {
            let (at, files) = (self.shown(&at), &mut self.recording.files);
            files.iter().position(|it| *it == at).unwrap_or_else(|| {
                files.push(at);
                files.len() - 1
            }) as u32
        });
        (
            index,
            Line {
                file: other_file,
                number: symbol.at.line,
            },
        )
    }

    /// The counted function that `symbol` is. The compiler spells some paths in two ways, and a macro or a
    /// closure can put several functions on one line, so neither the path nor the line is enough alone.
    fn counted(&self, symbol: &Symbol, file: &Path, name: &str) -> Option<u32> {
        fn last_part(path: &str) -> (Option<&str>, usize) {
            let (parent, depth) = without_closures(path);
            (parent.rsplit("::").next(), depth)
        }
        let candidates = self.sites.get(file)?.iter().filter_map(|(site, index)| {
            let own = &self.recording.functions[*index as usize].name;
            let has_path = own == name || site.paths.contains(&symbol.path);
            let has_line = (site.line..=site.body_line).contains(&symbol.declared.line);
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
        self.special(name, Owner::Label)
    }

    fn special(&mut self, name: &str, owner: Owner) -> u32 {
        let index = self.function(name, Path::new(""), 0);
        self.recording.functions[index as usize].owner = owner;
        index
    }

    /// A path from the workspace's root, if it is in there.
    fn shown(&self, file: &Path) -> String {
        let short = file.strip_prefix(&self.owners.workspace.root);
        short.unwrap_or(file).to_string_lossy().into()
    }

    fn function(&mut self, name: &str, file: &Path, line: u32) -> u32 {
        let key = (name.to_owned(), self.shown(file), line);
        let all = &mut self.recording.functions;
        *self
            .indices
            .entry(key)
            .or_insert_with_key(|(name, short, _)| {
                all.push(Function {
                    name: name.clone(),
                    file: short.clone(),
                    line,
                    owner: self.owners.of(name, file),
                    ..Function::default()
                });
                all.len() as u32 - 1
            })
    }
}
