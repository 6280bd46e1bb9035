//! A recording from the CPU profile of another profiler, such as Go's or pprof-rs.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use ringtrace::__private::UNKNOWN;

use super::decode::MAX_BYTES;
use super::schema::{CPU, Profile};
use crate::profile::data::{Function, Owner, Recording, Run, Sampler, Stack};

const SAMPLERS: [&str; 2] = ["<pprof::backtrace::", "perf_signal_handler"];

/// Whose code the file is. `go_root` is the folder of Go's standard library.
fn owner(file: &str, go_root: Option<&str>) -> Owner {
    let is_in = |folders: &[&str]| folders.iter().any(|folder| file.contains(folder));
    if is_in(&["/rustc/", "/lib/rustlib/", "/sysdeps/", "/csu/"])
        || go_root.is_some_and(|root| file.starts_with(root))
    {
        Owner::System
    } else if is_in(&["/registry/src/", "/git/checkouts/", "/pkg/mod/"]) {
        Owner::Dependency
    } else {
        Owner::Workspace
    }
}

pub fn recording(profile: &Profile) -> Result<Recording> {
    let types = profile.sample_types()?;
    let column = |wanted| types.iter().position(|it| *it == wanted);
    let (Some(cpu), Some(count)) = (column(CPU), column(("samples", "count"))) else {
        let names = Vec::from_iter(types.iter().map(|it| it.0)).join(", ");
        bail!("it is no CPU profile: it has {names}; try `go tool pprof`");
    };
    let go_root = (profile.string_table.iter())
        .find_map(|it| {
            it.strip_suffix("runtime/proc.go")
                .or(it.strip_suffix("runtime/asm_amd64.s"))
        })
        .filter(|root| !root.is_empty());

    // Code without a symbol is no function's own time.
    let unknown = Function {
        name: UNKNOWN.into(),
        ..Function::default()
    };
    let (mut functions, mut by_text, mut by_id) = (vec![unknown], HashMap::new(), HashMap::new());
    let mut text_bytes = 0;
    for function in &profile.function {
        let (name, file) = profile.name_and_file(function, &mut text_bytes)?;
        let file = if file == "Unknown" { "" } else { file };
        let line = function.start_line.try_into().unwrap_or(0);
        let index = by_text.entry((name, file, line)).or_insert_with(|| {
            let owner = owner(file, go_root);
            functions.push(Function {
                name: name.into(),
                file: file.into(),
                line,
                owner,
                ..Function::default()
            });
            functions.len() as u32 - 1
        });
        by_id.insert(function.id, *index);
    }

    let locations: HashMap<_, _> = profile
        .location
        .iter()
        .map(|it| (it.id, &it.line))
        .collect();
    let (mut sums, mut total, mut frame_count) = (HashMap::<_, [u64; 2]>::new(), 0_i64, 0);
    for sample in &profile.sample {
        ensure!(
            sample.value.len() == types.len(),
            "a sample has {} values",
            sample.value.len()
        );
        let mut frames = Vec::new();
        for id in sample.location_id.iter().rev() {
            let lines = locations
                .get(id)
                .with_context(|| format!("there is no location {id}"))?;
            frame_count += lines.len();
            ensure!(
                frame_count <= MAX_BYTES,
                "its stacks have more than {MAX_BYTES} frames"
            );
            // Inlined functions come before the one that holds them.
            frames.extend(
                lines
                    .iter()
                    .rev()
                    .map(|it| by_id.get(&it.function_id).copied().unwrap_or(0)),
            );
            frames.extend(lines.is_empty().then_some(0));
        }
        // pprof-rs may leave its own unwinder on top of the code that it interrupted.
        let is_sampler = |it: &u32| {
            SAMPLERS
                .iter()
                .any(|name| functions[*it as usize].name.starts_with(name))
        };
        frames.truncate(frames.iter().position(is_sampler).unwrap_or(frames.len()));
        frames.extend(frames.is_empty().then_some(0));
        for (sum, column) in sums.entry(frames).or_default().iter_mut().zip([count, cpu]) {
            total = total
                .checked_add_unsigned(sample.value[column])
                .context("a value is negative or too large")?;
            *sum += sample.value[column];
        }
    }

    let mut sums = Vec::from_iter(sums);
    sums.sort();
    let stack = |(frames, [samples, cpu_nanos]): (_, [u64; 2])| Stack {
        frames,
        samples,
        cpu_nanos,
        ..Stack::default()
    };
    let stacks = sums.into_iter().map(stack).collect();
    let program = profile
        .mapping
        .first()
        .and_then(|it| profile.string(it.filename).ok());
    let run = Run {
        command: program.map(str::to_owned).into_iter().collect(),
        wall_nanos: profile.duration_nanos,
        sampler: Sampler::Foreign,
        period_nanos: profile.period,
        ..Run::default()
    };
    let mut recording = Recording {
        run,
        functions,
        stacks,
        files: Vec::new(),
    };
    recording.drop_unused_functions();
    Ok(recording)
}
