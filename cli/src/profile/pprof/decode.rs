//! A recording from the bytes of a pprof message. Every index and sum is checked here, so that the reports
//! need not check them.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use prost::Message;

use super::schema::{self, *};
use crate::profile::data::{Allocations, Function, Owner, Recording, Run, Stack};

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
    matches!(first, Some((0x0a | 0x5a, [0x08, _, 0x10, _])))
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
        bail!(
            "it is a pprof profile that ringtrace did not save, or one that is cut short; try `go tool pprof`"
        );
    };
    match version.parse() {
        Ok(VERSION) => profile.recording().context("it is damaged"),
        Ok(newer) if newer > VERSION => bail!(
            "it has format {newer}, and this ringtrace reads up to {VERSION}; install a newer one"
        ),
        _ => bail!("it is damaged: its format version is not valid"),
    }
}

impl Profile {
    fn string(&self, index: u64) -> Result<&str> {
        let found = usize::try_from(index)
            .ok()
            .and_then(|it| self.string_table.get(it));
        Ok(found.with_context(|| format!("there is no string {index}"))?)
    }

    /// The rest of the comment that starts with `prefix`.
    fn find_comment(&self, prefix: &str) -> Option<&str> {
        let mut comments = self.comment.iter().flat_map(|&it| self.string(it));
        comments.find_map(|comment| comment.strip_prefix(prefix))
    }

    fn recording(&self) -> Result<Recording> {
        let run = self
            .find_comment(RUN_COMMENT)
            .context("the run's facts are missing")?;
        let run: Run = serde_json::from_str(run).context("the run's facts are not valid")?;
        let types = self.sample_type.iter();
        let types = types.map(|it| Ok((self.string(it.r#type)?, self.string(it.unit)?)));
        ensure!(
            types.collect::<Result<Vec<_>>>()? == SAMPLE_TYPES,
            "its sample types are not ringtrace's"
        );

        let mut functions = self.functions()?;
        let indices: HashMap<_, u32> = self.location.iter().map(|it| it.id).zip(0..).collect();
        ensure!(
            indices.len() == functions.len(),
            "two locations have one id"
        );
        let mut stacks = Vec::new();
        let mut sums = [0_i64; SAMPLE_TYPES.len()];
        for sample in &self.sample {
            let [samples, cpu_nanos, wait_nanos, calls, count, bytes] = sample.value[..] else {
                bail!("a sample has {} values", sample.value.len());
            };
            for (sum, &value) in sums.iter_mut().zip(&sample.value) {
                *sum = sum
                    .checked_add_unsigned(value)
                    .context("a value is negative or too large")?;
            }
            let frames = sample.location_id.iter().rev().map(|id| {
                indices
                    .get(id)
                    .copied()
                    .with_context(|| format!("there is no location {id}"))
            });
            let frames = frames.collect::<Result<Vec<_>>>()?;
            let &innermost = frames.last().context("a sample has no frames")?;
            let function = &mut functions[innermost as usize];
            let label = sample
                .label
                .iter()
                .find(|it| self.string(it.key).is_ok_and(|key| key == COUNTED));
            match label.map(|label| self.string(label.str)).transpose()? {
                None => stacks.push(Stack {
                    frames,
                    samples,
                    cpu_nanos,
                    wait_nanos,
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
        Ok(Recording {
            run,
            functions,
            stacks,
        })
    }

    /// A function for each location, with no counts yet.
    fn functions(&self) -> Result<Vec<Function>> {
        let by_id: HashMap<_, &schema::Function> =
            self.function.iter().map(|it| (it.id, it)).collect();
        let mut owners = HashMap::new();
        for mapping in &self.mapping {
            let name = self.string(mapping.filename)?;
            let owner = MAPPINGS.iter().find(|it| it.1 == name);
            owners.insert(mapping.id, owner.map_or(Owner::Workspace, |it| it.0));
        }
        let mut text_bytes = 0;
        let function = |location: &Location| {
            let [Line { function_id, .. }] = location.line[..] else {
                bail!("a location has {} lines", location.line.len());
            };
            let function = by_id
                .get(&function_id)
                .with_context(|| format!("there is no function {function_id}"))?;
            let (name, file) = (self.string(function.name)?, self.string(function.filename)?);
            // Many functions can point to one long string, and each gets a copy.
            text_bytes += name.len() + file.len();
            ensure!(
                text_bytes <= MAX_BYTES,
                "its names take more than {} MiB",
                MAX_BYTES >> 20
            );
            let mapping = location.mapping_id;
            Ok(Function {
                name: name.to_owned(),
                file: file.to_owned(),
                line: function
                    .start_line
                    .try_into()
                    .ok()
                    .context("a line number is too large")?,
                owner: *owners
                    .get(&mapping)
                    .with_context(|| format!("there is no mapping {mapping}"))?,
                ..Function::default()
            })
        };
        self.location.iter().map(function).collect()
    }
}
