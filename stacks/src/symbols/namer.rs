//! Turns stacks into the text that a trace holds.
//!
//! Code of a stripped binary becomes `[app+0x1f3c 9a51e7d2b04c]`, with its address and the start of the binary's build id.
//! [`DebugFiles`] names that later.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use ringtrace_writer::stack::{Frame, Meaning, Origin, Stack, TRUNCATED};

use super::names::{CLOSURE, without_closures};
use super::of_binary::{BinaryNames, Detail};
use super::symbol::Symbol;
use super::{debug_file, origin};
use crate::binary::Binary;
use crate::unwind::{Address, End, Unwound};

/// A running program keeps at most this much debug information of a binary in memory.
const MAX_DEBUG_BYTES: u64 = 256 << 20;
/// Past this many addresses, their names are forgotten.
const MAX_ADDRESSES: usize = 20_000;

/// A frame that owns its text.
struct Function {
    name: String,
    is_system: bool,
    /// Of the program's own code.
    place: Option<String>,
    meaning: Meaning,
}

impl Function {
    fn new(symbol: Symbol) -> Self {
        let (path, file) = (&*symbol.path, &symbol.declared.file);
        let has_file = !file.as_os_str().is_empty();
        let is_system = symbol.is_system
            || origin::is_glue(path, file)
            || path == "syscall"
            || is_ours(&symbol) && !origin::is_fetched(file)
            || match has_file {
                true => origin::is_system_file(file),
                false => origin::is_std_name(path) || path == "main",
            };
        let at = if symbol.at.line > 0 {
            &symbol.at
        } else {
            &symbol.declared
        };
        let short = at.file.strip_prefix(&symbol.folder).unwrap_or(&at.file);
        let is_own = has_file && !is_system && !origin::is_fetched(file);
        let (outer, closures) = without_closures(path);
        let closure = if closures > 0 && !symbol.is_async_body {
            CLOSURE
        } else {
            ""
        };
        let (name, place) = (
            format!("{outer}{closure}"),
            is_own.then(|| format!("{}:{}", short.display(), at.line).replace('\n', " ")),
        );
        let meaning = Frame::new(&name, Self::origin(is_system, place.as_deref())).meaning;
        Self {
            name,
            is_system,
            place,
            meaning,
        }
    }

    fn origin(is_system: bool, place: Option<&str>) -> Origin<'_> {
        place.map_or(
            if is_system {
                Origin::System
            } else {
                Origin::Other
            },
            Origin::Own,
        )
    }

    fn frame(&self) -> Frame<'_> {
        Frame {
            name: &self.name,
            origin: Self::origin(self.is_system, self.place.as_deref()),
            meaning: self.meaning,
        }
    }
}

/// Whether it is code of the library, as where that is a dependency by path.
fn is_ours(symbol: &Symbol) -> bool {
    let package = Path::new(file!())
        .ancestors()
        .nth(3)
        .filter(|it| it.ends_with("stacks"));
    let inside = package.and_then(|it| {
        symbol
            .declared
            .file
            .strip_prefix(symbol.folder.join(it.parent()?))
            .ok()
    });
    inside.is_some_and(|file| {
        ["src", "core/src", "stacks/src", "writer/src"]
            .iter()
            .any(|it| file.starts_with(it))
    })
}

/// What is at an address.
struct Named {
    /// Innermost first.
    functions: Vec<Function>,
    callee: Option<Function>,
}

impl Named {
    fn new(names: &BinaryNames, binary: &Binary, address: u64) -> Self {
        let mut code = names.code_at(binary, address);
        // The functions that take the stack are no part of it.
        let takes_it = |it: &Symbol| {
            [
                "stacks::inside::",
                "core::record::wakes::",
                "ringtrace::heap::",
            ]
            .iter()
            .any(|module| it.path.contains(module))
        };
        // Neither is what they have inlined.
        let own = code.functions.iter().rposition(takes_it);
        code.functions.drain(..own.map_or(0, |at| at + 1));
        code.callee.take_if(|it| takes_it(it));
        let nameless = code
            .functions
            .last_mut()
            .filter(|it| it.path.starts_with("[in "));
        if let Some(symbol) =
            nameless.filter(|_| names.detail == Detail::Stripped && !names.is_system)
        {
            symbol.path = format!("[{}+{address:#x} {}]", binary.name(), binary.build);
        }
        Self {
            functions: code.functions.into_iter().map(Function::new).collect(),
            callee: code.callee.map(Function::new),
        }
    }

    /// Adds its frames to those further in.
    fn add_to<'a>(&'a self, frames: &mut Vec<Frame<'a>>) {
        // The function that was called may have left the stack by a tail call.
        let has_left = |callee: &&Function| frames.last().is_some_and(|it| it.name != callee.name);
        let callee = self.callee.as_ref().filter(has_left);
        frames.extend(
            callee
                .into_iter()
                .chain(&self.functions)
                .map(Function::frame),
        );
    }
}

/// Names the stacks of a program that runs, whichever unwinder they are from.
#[derive(Default)]
pub struct Namer {
    /// By [`Binary::id`], as `code` is too.
    binaries: HashMap<u64, (Arc<Binary>, BinaryNames)>,
    code: HashMap<(u64, u64), Named>,
}

impl Namer {
    fn read(binary: &Arc<Binary>) -> (Arc<Binary>, BinaryNames) {
        let binary = binary.reopened().map_or(Arc::clone(binary), Arc::new);
        let names = match binary.is_runtime {
            true => BinaryNames::new(&binary, None, &[], 0),
            false => {
                let debug_file = debug_file::find(&binary, &[], None);
                BinaryNames::new(&binary, debug_file.as_deref(), &[], MAX_DEBUG_BYTES)
            }
        };
        (binary, names)
    }

    /// `binaries` are those that the stack was unwound with.
    pub fn name(&mut self, stack: &Unwound, binaries: &[Arc<Binary>]) -> Stack<'_> {
        if self.code.len() > MAX_ADDRESSES {
            self.code.clear();
        }
        let key = |at: &Address| (binaries[at.binary as usize].id, at.address);
        for at in &stack.frames {
            self.code.entry(key(at)).or_insert_with(|| {
                let read = || Self::read(&binaries[at.binary as usize]);
                let (binary, names) = self.binaries.entry(key(at).0).or_insert_with(read);
                Named::new(names, binary, at.address)
            });
        }
        let mut frames = Vec::new();
        (stack.frames.iter()).for_each(|at| self.code[&key(at)].add_to(&mut frames));
        frames
            .extend((stack.end != End::ThreadStart).then(|| Frame::new(TRUNCATED, Origin::Other)));
        Stack::shortened(frames)
    }
}

/// The symbols of stripped binaries whose stacks are in a trace.
pub struct DebugFiles {
    /// Each with whether it has named anything.
    files: Vec<(Binary, BinaryNames, bool)>,
    code: HashMap<String, Named>,
}

impl DebugFiles {
    /// An error comes with its file.
    pub fn open(paths: &[PathBuf]) -> Result<Self, (&Path, io::Error)> {
        let open = |path: &Path| {
            let binary = Binary::read(path, File::open(path)?);
            let binary = binary.ok_or(io::Error::other("it is no ELF file for x86-64"))?;
            let names = BinaryNames::new(&binary, None, paths, u64::MAX);
            Ok((binary, names, false))
        };
        let whole = paths.iter().filter(|it| !super::split::is_package(it));
        let files = whole.map(|path| open(path).map_err(|error| (&**path, error)));
        Ok(Self {
            files: files.collect::<Result<_, _>>()?,
            code: HashMap::default(),
        })
    }

    /// The text of the same stack, with names where these files have them.
    pub fn rename(&mut self, text: &str) -> String {
        let stack = Stack::parse(text);
        for name in stack.0.iter().map(|it| it.name) {
            if !self.code.contains_key(name)
                && let Some(named) = self.find(name)
            {
                self.code.insert(name.into(), named);
            }
        }
        let mut frames = Vec::new();
        for frame in stack.0 {
            match self.code.get(frame.name) {
                Some(named) => named.add_to(&mut frames),
                None => frames.push(frame),
            }
        }
        Stack::shortened(frames).text()
    }

    fn find(&mut self, name: &str) -> Option<Named> {
        let (address, build) = name
            .strip_suffix(']')?
            .rsplit_once("+0x")?
            .1
            .split_once(' ')?;
        let (binary, names, is_used) = self.files.iter_mut().find(|it| it.0.build == build)?;
        *is_used = true;
        Some(Named::new(
            names,
            binary,
            u64::from_str_radix(address, 16).ok()?,
        ))
    }

    /// Those that are of no binary in the stacks so far.
    pub fn unused(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().filter(|it| !it.2).map(|it| &*it.0.path)
    }
}
