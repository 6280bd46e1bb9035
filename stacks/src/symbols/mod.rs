//! From addresses to the functions there, inlined ones too, by a binary's DWARF or else its symbols.
//!
//! `debug_file` and `split` find those where they are not in the binary. `dwarf` and `table` read them, `names` spells a function's
//! name, `origin` says whose it is, and `callee` which function a call went to. `of_binary` joins all that. [`Symbols`] names
//! a whole profile at once, and a [`Namer`] one stack after another.

mod callee;
mod debug_file;
mod dwarf;
mod namer;
pub mod names;
mod of_binary;
pub mod origin;
mod section;
mod split;
mod symbol;
mod table;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use crate::samples::{Frame, Samples};
use crate::unwind::Address;
pub use namer::{DebugFiles, Namer};
use of_binary::{BinaryNames, Detail};
pub use symbol::{Code, Place, Symbol};

pub struct Symbols {
    pub code: HashMap<Address, Code>,
    pub warnings: Vec<String>,
}

impl Symbols {
    /// Names every address in `samples`. A binary's debug file may be among `debug_files`.
    pub fn new(samples: &Samples, debug_files: &[PathBuf]) -> Self {
        let mut addresses = HashMap::<u32, BTreeSet<u64>>::new();
        let mut other_programs = BTreeSet::new();
        for frame in samples.iter().flat_map(|(frames, _)| frames) {
            match frame {
                Frame::Code(at) => _ = addresses.entry(at.binary).or_default().insert(at.address),
                Frame::Program(binary) => _ = other_programs.insert(binary),
                _ => {}
            }
        }
        let program = samples
            .program
            .map(|it| &*samples.binaries.all[it as usize]);
        let mut this = Self {
            code: HashMap::new(),
            warnings: Vec::new(),
        };
        let mut unused =
            BTreeSet::from_iter(debug_files.iter().filter(|it| !split::is_package(it)));
        for (index, addresses) in addresses {
            let binary = &samples.binaries.all[index as usize];
            let debug_path = debug_file::find(binary, debug_files, program);
            unused.retain(|it| Some(*it) != debug_path.as_ref());
            let mut names = BinaryNames::new(binary, debug_path.as_deref(), debug_files, u64::MAX);
            if samples.program == Some(index) {
                this.warnings
                    .extend(shortcoming(&binary.name(), names.detail));
            }
            names.is_system |= other_programs.contains(&index) && names.detail != Detail::Lines;
            for address in addresses {
                this.code.insert(
                    Address {
                        binary: index,
                        address,
                    },
                    names.code_at(binary, address),
                );
            }
            if names.lacks_split_files() {
                this.warnings.push(format!(
                    "the split debug information of {} was not found, so inlined functions and lines are not known; give --debug-file its .dwp file",
                    binary.name()
                ));
            }
        }
        this.warnings.extend(unused.iter().map(|it| {
            format!(
                "{} was not used: no sampled binary lacks symbols and is of the same build",
                it.display()
            )
        }));
        this
    }
}

fn shortcoming(program: &str, detail: Detail) -> Option<String> {
    let lack = match detail {
        Detail::Lines => return None,
        Detail::Functions => {
            "has no debug information, so inlined functions and lines are not known"
        }
        Detail::Stripped => "is stripped, so its functions have no names",
    };
    Some(format!(
        "{program} {lack}; build it with `debug = 1` and `strip = false`, or give --debug-file a file of the same build"
    ))
}
