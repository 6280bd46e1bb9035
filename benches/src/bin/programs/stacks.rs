//! Reads the stacks that perf and samply saved, and has LLVM name their functions. None of it is ringtrace's code.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Seek, Write};
use std::path::Path;
use std::process::Command;
use std::{fs, iter};

use ringtrace_benches::command::stdout_of;
use serde_json::Value;

use crate::overlap::{Function, Sample};

/// A sample before it has names.
pub struct Stack {
    in_kernel: bool,
    /// Those in the program's own file, innermost first. A caller's is inside its call instruction.
    addresses: Vec<u64>,
}

pub fn of_perf(data: &Path, program: &Path) -> io::Result<Vec<Stack>> {
    let mut script = Command::new("perf");
    script.args(["script", "--no-inline", "--fields=ip,dso", "--input"]);
    let text = stdout_of(script.arg(data))?;
    let (own, shift) = (format!(" ({})", program.display()), code_shift(program)?);
    let stack = |lines: &str| {
        let offsets = lines
            .lines()
            .filter_map(|line| line.trim().strip_suffix(&own));
        let offsets = offsets.filter_map(|hex| u64::from_str_radix(hex, 16).ok());
        Stack {
            in_kernel: lines.trim_start().starts_with("ffff"),
            addresses: offsets.map(|offset| offset.wrapping_add(shift)).collect(),
        }
    };
    let samples = text.split("\n\n").filter(|lines| !lines.trim().is_empty());
    Ok(samples.map(stack).collect())
}

/// What turns an offset in a 64-bit ELF file, as perf prints it, into the address of that code.
fn code_shift(program: &Path) -> io::Result<u64> {
    const LOAD: u64 = 1;
    const EXECUTABLE: u64 = 1;
    let elf = fs::read(program)?;
    let number = |at: u64, size: usize| {
        let bytes = elf[at as usize..][..size].iter().rev();
        bytes.fold(0, |number, byte| number << 8 | u64::from(*byte))
    };
    let (first, size, count) = (number(0x20, 8), number(0x36, 2), number(0x38, 2));
    let mut segments = (0..count).map(|index| first + index * size);
    let code = segments.find(|&at| number(at, 4) == LOAD && number(at + 4, 4) & EXECUTABLE != 0);
    let code = code.ok_or_else(|| io::Error::other("the program has no code segment"))?;
    Ok(number(code + 16, 8).wrapping_sub(number(code + 8, 8)))
}

/// From the Firefox profiler's format, in which each table is an object of columns.
pub fn of_samply(json: &Path, program: &Path) -> io::Result<Vec<Stack>> {
    let profile: Value = serde_json::from_slice(&fs::read(json)?)?;
    let mut stacks = Vec::new();
    for thread in profile["threads"].as_array().into_iter().flatten() {
        let cell =
            |table: &str, column: &str, row: u64| thread[table][column][row as usize].as_u64();
        let address = |stack| {
            let frame = cell("stackTable", "frame", stack)?;
            let resource = cell("funcTable", "resource", cell("frameTable", "func", frame)?)?;
            let library = &profile["libs"][cell("resourceTable", "lib", resource)? as usize];
            cell("frameTable", "address", frame)
                .filter(|_| library["path"].as_str() == program.to_str())
        };
        for sample in 0..thread["samples"]["length"].as_u64().unwrap_or(0) {
            // samply also samples a thread that is off the CPU.
            if cell("samples", "threadCPUDelta", sample) == Some(0) {
                continue;
            }
            let innermost = cell("samples", "stack", sample);
            let chain = iter::successors(innermost, |stack| cell("stackTable", "prefix", *stack));
            stacks.push(Stack {
                in_kernel: false,
                addresses: chain.filter_map(address).collect(),
            });
        }
    }
    Ok(stacks)
}

/// Finds the functions of the workspace at `root` in each stack, with one run of `llvm-symbolizer`.
pub fn symbolize(stacks: Vec<Stack>, program: &Path, root: &Path) -> io::Result<Vec<Sample>> {
    let addresses: BTreeSet<_> = stacks.iter().flat_map(|stack| &stack.addresses).collect();
    let mut list = tempfile::tempfile()?;
    (addresses.iter()).try_for_each(|address| writeln!(list, "{address:#x}"))?;
    list.rewind()?;
    let mut symbolizer = Command::new("llvm-symbolizer");
    symbolizer.args([
        "--output-style=JSON",
        "--inlines",
        "--functions=short",
        "--obj",
    ]);
    let answers = stdout_of(symbolizer.arg(program).stdin(list))?;

    let function = |frame: &Value| {
        let name = frame["FunctionName"].as_str()?.split('<').next()?;
        let (file, line) = (
            frame["StartFileName"].as_str()?,
            frame["StartLine"].as_u64()?,
        );
        Function::new(root, file, line, name)
    };
    let mut functions = HashMap::new();
    for (address, answer) in iter::zip(addresses, answers.lines()) {
        let answer: Value = serde_json::from_str(answer)?;
        let frames = answer["Symbol"].as_array().into_iter().flatten();
        functions.insert(address, Vec::from_iter(frames.filter_map(function)));
    }
    let sample = |stack: &Stack| Sample {
        in_kernel: stack.in_kernel,
        functions: (stack
            .addresses
            .iter()
            .flat_map(|address| &functions[address]))
        .cloned()
        .collect(),
    };
    Ok(stacks.iter().map(sample).collect())
}
