//! A recording from the bytes of a pprof message. Every index and sum is checked here, so that the reports
//! need not check them.

use std::collections::hash_map::{Entry, HashMap};

use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use ringtrace_core::heap::Estimate;

use super::schema::{self, *};
use crate::profile::data::{Allocations, Function, Line, MAX_RUNS, Owner, Recording, Run, Stack};

/// The most bytes in a message, and in its functions' names and files.
pub const MAX_BYTES: usize = 128 << 20;
/// The most samples, functions, locations and strings in all. An empty one takes far more memory than bytes.
pub const MAX_ENTRIES: usize = 4_000_000;

/// The key and the content of each whole field at the start of `bytes`. A number has no content.
fn fields(mut bytes: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    // A length delimiter is a plain varint.
    let varint = |bytes: &mut &[u8]| prost::decode_length_delimiter(bytes).ok();
    std::iter::from_fn(move || {
        let key = varint(&mut bytes)?;
        let length = match key & 7 {
            0 => varint(&mut bytes).map(|_| 0)?,
            2 => varint(&mut bytes)?,
            _ => return None,
        };
        Some((key, bytes.split_off(..length)?))
    })
}

/// Whether the first message in `head` is a `sample_type` or a `period_type`. A Perfetto trace starts with
/// the same key as the former, but no packet starts with a number in field 1.
pub fn starts_like_pprof(head: &[u8]) -> bool {
    let first = fields(head).find(|(key, _)| key & 7 == 2);
    matches!(first, Some((0x0a | 0x5a, it)) if fields(it).map(|it| it.0).eq([0x08, 0x10]))
}

pub fn decode(bytes: &[u8]) -> Result<Recording> {
    let mut entries = 0;
    let mut end = bytes.as_ptr_range().start;
    for (_, content) in fields(bytes) {
        (entries, end) = (entries + 1, content.as_ptr_range().end);
    }
    ensure!(
        entries <= MAX_ENTRIES,
        "it has more than {MAX_ENTRIES} entries, which is the limit"
    );
    ensure!(
        end == bytes.as_ptr_range().end,
        "it is damaged or cut short: a field is not whole"
    );
    let profile = Profile::decode(bytes).context("it is damaged")?;
    let Some(version) = profile.find_comment(VERSION_COMMENT) else {
        let types = profile
            .sample_types()
            .context("it is damaged or cut short")?;
        ensure!(
            types != SAMPLE_TYPES && types != HEAP_TYPES,
            "it is cut short: its format version is missing"
        );
        return super::foreign::recording(&profile);
    };
    match version.parse() {
        Ok(version @ 1..=VERSION) => profile.recording(version > 1).context("it is damaged"),
        Ok(newer) if newer > VERSION => bail!(
            "it has format {newer}, and this ringtrace reads up to {VERSION}; install a newer one"
        ),
        _ => bail!("it is damaged: its format version is not valid"),
    }
}

impl Profile {
    pub fn string(&self, index: u64) -> Result<&str> {
        let found = usize::try_from(index)
            .ok()
            .and_then(|it| self.string_table.get(it));
        Ok(found.with_context(|| format!("there is no string {index}"))?)
    }

    /// Adds their lengths to `total`, which has a limit: many functions can point to one long string, and each
    /// gets a copy.
    pub fn name_and_file(
        &self,
        function: &schema::Function,
        total: &mut usize,
    ) -> Result<(&str, &str)> {
        let (name, file) = (self.string(function.name)?, self.string(function.filename)?);
        *total += name.len() + file.len();
        let mib = MAX_BYTES >> 20;
        ensure!(*total <= MAX_BYTES, "its names take more than {mib} MiB");
        Ok((name, file))
    }

    /// The name and the unit of each of a sample's values.
    pub fn sample_types(&self) -> Result<Vec<(&str, &str)>> {
        let types = self.sample_type.iter();
        types
            .map(|it| Ok((self.string(it.r#type)?, self.string(it.unit)?)))
            .collect()
    }

    /// The rest of the comment that starts with `prefix`.
    fn find_comment(&self, prefix: &str) -> Option<&str> {
        let mut comments = self.comment.iter().flat_map(|&it| self.string(it));
        comments.find_map(|comment| comment.strip_prefix(prefix))
    }

    fn recording(&self, has_lines: bool) -> Result<Recording> {
        let run = self
            .find_comment(RUN_COMMENT)
            .context("the run's facts are missing")?;
        let run: Run = serde_json::from_str(run).context("the run's facts are not valid")?;
        ensure!(
            self.sample_types()? == sample_types(&run),
            "its sample types are not ringtrace's"
        );

        ensure!(run.repeats < MAX_RUNS, "it has more than {MAX_RUNS} runs");

        let mut recording = Recording {
            run,
            ..Recording::default()
        };
        let locations = self.locations(&mut recording)?;
        let Recording {
            run,
            functions,
            stacks,
            ..
        } = &mut recording;
        let mut sums = [0_i64; SAMPLE_TYPES.len()];
        for sample in &self.sample {
            let ([samples, cpu_nanos, wait_nanos, calls, count, bytes], held) =
                match (&run.heap, &sample.value[..]) {
                    (None, &[a, b, c, d, e, f]) => ([a, b, c, d, e, f], [0; 2]),
                    (Some(_), &[peak, live]) => ([0; 6], [peak, live]),
                    (_, values) => bail!("a sample has {} values", values.len()),
                };
            for (sum, &value) in sums.iter_mut().zip(&sample.value) {
                *sum = sum
                    .checked_add_unsigned(value)
                    .context("a value is negative or too large")?;
            }
            let frames = sample.location_id.iter().rev().map(|id| {
                locations
                    .get(id)
                    .copied()
                    .with_context(|| format!("there is no location {id}"))
            });
            let (frames, mut lines): (Vec<_>, Vec<_>) = frames.collect::<Result<_>>()?;
            if !has_lines || lines.iter().all(|it| *it == Line::default()) {
                lines = Vec::new();
            }
            let &innermost = frames.last().context("a sample has no frames")?;
            let function = &mut functions[innermost as usize];
            let label = |name| {
                sample
                    .label
                    .iter()
                    .find(|it| self.string(it.key).is_ok_and(|key| key == name))
            };
            let number = label(RUN).map_or(1, |it| it.num);
            ensure!(
                (1..=run.runs()).contains(&number),
                "there is no run {number}"
            );
            match label(COUNTED)
                .map(|label| self.string(label.str))
                .transpose()?
            {
                None => stacks.push(Stack {
                    frames,
                    lines,
                    run: number as u32 - 1,
                    samples,
                    cpu_nanos,
                    wait_nanos,
                    held: [0, 1].map(|at| {
                        Estimate::with_deviation(
                            held[at],
                            label(DEVIATIONS[at]).map_or(0, |it| it.num),
                        )
                    }),
                }),
                Some(CALLS) if calls > 0 && function.calls.is_none() => {
                    function.calls = Some(calls)
                }
                Some(ALLOCATIONS) if function.allocations.is_none() => {
                    function.allocations = Some(Allocations { count, bytes });
                }
                Some(_) => bail!("the counts of `{}` are not valid", function.name),
            }
        }
        Ok(recording)
    }

    /// The function and the line of each location. It adds the functions, with no counts yet, and the files.
    fn locations(&self, recording: &mut Recording) -> Result<HashMap<u64, (u32, Line)>> {
        let by_id: HashMap<_, &schema::Function> =
            self.function.iter().map(|it| (it.id, it)).collect();
        let mut owners = HashMap::new();
        for mapping in &self.mapping {
            let name = self.string(mapping.filename)?;
            let owner = MAPPINGS.iter().find(|it| it.1 == name);
            owners.insert(mapping.id, owner.map_or(Owner::Workspace, |it| it.0));
        }
        let (mut text_bytes, mut indices, mut files) = (0, HashMap::new(), HashMap::new());
        let number = |line: u64| {
            u32::try_from(line)
                .ok()
                .context("a line number is too large")
        };
        let function = |line: &schema::Line| {
            let id = line.function_id;
            by_id
                .get(&id)
                .with_context(|| format!("there is no function {id}"))
        };
        let mut locations = HashMap::new();
        for location in &self.location {
            let (inner, outer) = match &location.line[..] {
                [only] => (only, only),
                [inner, outer] => (inner, outer),
                lines => bail!("a location has {} lines", lines.len()),
            };
            if let Entry::Vacant(entry) = indices.entry(outer.function_id) {
                let (function, mapping) = (function(outer)?, location.mapping_id);
                let (name, file) = self.name_and_file(function, &mut text_bytes)?;
                entry.insert(recording.functions.len() as u32);
                recording.functions.push(Function {
                    name: name.to_owned(),
                    file: file.to_owned(),
                    line: number(function.start_line)?,
                    owner: *owners
                        .get(&mapping)
                        .with_context(|| format!("there is no mapping {mapping}"))?,
                    ..Function::default()
                });
            }
            let mut line = Line {
                file: None,
                number: number(inner.line)?,
            };
            if location.line.len() > 1 {
                let (_, file) = self.name_and_file(function(inner)?, &mut text_bytes)?;
                line.file = Some(*files.entry(file).or_insert_with(|| {
                    recording.files.push(file.to_owned());
                    recording.files.len() as u32 - 1
                }));
            }
            let earlier = locations.insert(location.id, (indices[&outer.function_id], line));
            ensure!(earlier.is_none(), "two locations have one id");
        }
        Ok(locations)
    }
}
