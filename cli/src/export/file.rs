//! The schema, and a file that appears whole or not at all. Rows gather in columns, which a thread of its own encodes.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use crossbeam_channel::Sender;
use parquet::basic::{Compression, Encoding};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DoubleType, Int64Type};
use parquet::file::metadata::{KeyValue, ParquetMetaDataReader};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::SerializedFileReader;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::parser::parse_message_type;
use ringtrace_writer::{Access, WholeFile};
use serde::{Deserialize, Serialize};

use crate::terminal;

/// A later version only adds columns at the end, and kinds of rows.
const VERSION: (&str, &str) = ("ringtrace.schema", "2");
/// A row group ends at either. A file's first ones are small, so that the encoder has work early.
const GROUP_ROWS: [u64; 2] = [25_000, 120_000];
const GROUP_BYTES: usize = 16 << 20;
/// How many texts the encoder gets at once.
const BATCH: usize = 1024;

type Writer = SerializedFileWriter<WholeFile>;

macro_rules! schema {
    ($($name:ident: $type:ty, $column:ty;)*) => {
        /// `None` is null.
        #[derive(Clone, Copy, Default, Deserialize, Serialize)]
        #[serde(default, bound(deserialize = "'de: 'a"))]
        pub struct ParquetRow<'a> { $(#[serde(skip_serializing_if = "Option::is_none")] pub $name: Option<$type>,)* }

        #[derive(Default)]
        struct Group { rows: usize, $($name: Column<$column>,)* }

        impl Group {
            fn schema(left_out: &str) -> String {
                let fields = [$((stringify!($name), <$column>::TYPE)),*];
                let fields = fields.into_iter().filter(|(name, _)| *name != left_out);
                let fields = fields.map(|(name, (physical, logical))| format!("optional {physical} {name} {logical};"));
                format!("message spans {{ {} }}", String::from_iter(fields))
            }

            #[inline]
            fn push(&mut self, row: &ParquetRow<'_>) {
                $(self.$name.levels.push(row.$name.is_some().into());
                row.$name.inspect(|value| self.$name.values.push(*value));)*
                self.rows += 1;
            }

            fn write(self, file: &mut Writer, left_out: &str) -> Result<()> {
                let mut group = file.next_row_group()?;
                $(if stringify!($name) != left_out {
                    let mut column = group.next_column()?.expect("the schema has it");
                    self.$name.values.write(&self.$name.levels, &mut column)?;
                    column.close()?;
                })*
                Ok(group.close().map(drop)?)
            }
        }
    };
}

schema! {
    kind: &'a str, Texts;
    name: &'a str, Texts;
    category: &'a str, Texts;
    ts_ns: i64, Vec<i64>;
    unix_ns: i64, Vec<i64>;
    dur_ns: i64, Vec<i64>;
    self_ns: i64, Vec<i64>;
    depth: i64, Vec<i64>;
    id: i64, Vec<i64>;
    parent_id: i64, Vec<i64>;
    open: bool, Vec<bool>;
    value: f64, Vec<f64>;
    pid: i64, Vec<i64>;
    tid: i64, Vec<i64>;
    process: &'a str, Texts;
    thread: &'a str, Texts;
    host: &'a str, Texts;
    file: &'a str, Texts;
    args: &'a str, Texts;
    running_ns: i64, Vec<i64>;
    blocked_ns: i64, Vec<i64>;
    preempted_ns: i64, Vec<i64>;
    state_resolution_ns: i64, Vec<i64>;
    task_id: i64, Vec<i64>;
    parent_task_id: i64, Vec<i64>;
    unknown_ns: i64, Vec<i64>;
}

#[derive(Default)]
struct Column<T> {
    /// 1 for each row that has a value, and else 0.
    levels: Vec<i16>,
    values: T,
}

trait Values {
    /// Its physical and its logical type.
    const TYPE: (&str, &str);

    fn write(self, levels: &[i16], column: &mut SerializedColumnWriter<'_>) -> Result<()>;
}

macro_rules! plain_values {
    ($($type:ty, $name:literal, $parquet:ty;)*) => {$(
        impl Values for Vec<$type> {
            const TYPE: (&str, &str) = ($name, "");

            fn write(self, levels: &[i16], column: &mut SerializedColumnWriter<'_>) -> Result<()> {
                Ok(column.typed::<$parquet>().write_batch(&self, Some(levels), None).map(drop)?)
            }
        }
    )*};
}

plain_values! {
    i64, "int64", Int64Type;
    f64, "double", DoubleType;
    bool, "boolean", BoolType;
}

/// Texts, of which one that repeats is kept once.
#[derive(Default)]
struct Texts {
    bytes: Vec<u8>,
    ranges: Vec<(u32, u32)>,
}

impl Texts {
    #[inline]
    fn push(&mut self, text: &str) {
        let last = self.ranges.last().copied();
        let same = last.filter(|(start, _)| self.bytes[*start as usize..] == *text.as_bytes());
        self.ranges
            .push(same.unwrap_or((self.bytes.len() as u32, text.len() as u32)));
        if same.is_none() {
            self.bytes.extend(text.as_bytes());
        }
    }
}

impl Values for Texts {
    const TYPE: (&str, &str) = ("binary", "(STRING)");

    fn write(self, levels: &[i16], column: &mut SerializedColumnWriter<'_>) -> Result<()> {
        let (bytes, mut ranges) = (ByteArray::from(self.bytes), &self.ranges[..]);
        // A slice counts a reference, so one is replaced only if the last batch had another in its place.
        let (mut held, mut texts) = (vec![(0, 0); BATCH], vec![bytes.slice(0, 0); BATCH]);
        for levels in levels.chunks(BATCH) {
            let batch;
            (batch, ranges) = ranges.split_at(levels.iter().filter(|level| **level == 1).count());
            for ((held, text), range) in held.iter_mut().zip(&mut texts).zip(batch) {
                if std::mem::replace(held, *range) != *range {
                    *text = bytes.slice(range.0 as usize, range.1 as usize);
                }
            }
            let column = column.typed::<ByteArrayType>();
            column.write_batch(&texts[..batch.len()], Some(levels), None)?;
        }
        Ok(())
    }
}

fn properties() -> WriterProperties {
    let version = KeyValue::new(VERSION.0.into(), VERSION.1.to_owned());
    let mut all = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_dictionary_enabled(false)
        .set_key_value_metadata(Some(vec![version]));
    for name in "kind name category process thread host file".split(' ') {
        all = all.set_column_dictionary_enabled(name.into(), true);
    }
    for name in "ts_ns unix_ns dur_ns self_ns unknown_ns depth pid tid".split(' ') {
        all = all.set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED);
    }
    // By these an engine can pass over whole row groups.
    for name in ["ts_ns", "unix_ns", "dur_ns", "pid"] {
        all = all.set_column_statistics_enabled(name.into(), EnabledStatistics::Chunk);
    }
    all.build()
}

pub struct ParquetFile {
    group: Group,
    /// The length of the texts in the group.
    bytes: usize,
    rows: u64,
    /// Until it has failed or finished.
    encoder: Option<(Sender<Group>, JoinHandle<Result<Writer>>)>,
}

impl ParquetFile {
    /// The column `left_out` is one that the file's path gives, or empty.
    pub fn create(path: &Path, access: Access, left_out: &'static str) -> Result<Self> {
        let schema = Arc::new(parse_message_type(&Group::schema(left_out))?);
        let mut file = Writer::new(
            WholeFile::create(path, access)?,
            schema,
            properties().into(),
        )?;
        let (groups, inbox) = crossbeam_channel::bounded::<Group>(0);
        let encode = move || {
            let written = inbox
                .iter()
                .try_for_each(|it| it.write(&mut file, left_out));
            written.map(|()| file)
        };
        Ok(Self {
            group: Group::default(),
            bytes: 0,
            rows: 0,
            encoder: Some((groups, thread::spawn(encode))),
        })
    }

    #[inline]
    pub fn push(&mut self, row: &ParquetRow<'_>) -> Result<()> {
        self.group.push(row);
        let texts = [row.name, row.category, row.process, row.thread, row.args];
        self.bytes += texts.into_iter().flatten().map(str::len).sum::<usize>();
        if self.group.rows as u64 >= (self.rows / 8).clamp(GROUP_ROWS[0], GROUP_ROWS[1])
            || self.bytes >= GROUP_BYTES
        {
            self.end_group()?;
        }
        Ok(())
    }

    fn end_group(&mut self) -> Result<()> {
        terminal::check_interrupt()?;
        let group = std::mem::take(&mut self.group);
        (self.rows, self.bytes) = (self.rows + group.rows as u64, 0);
        match &self.encoder {
            Some((groups, _)) if group.rows == 0 || groups.send(group).is_ok() => Ok(()),
            _ => self.join().map(drop),
        }
    }

    fn join(&mut self) -> Result<Writer> {
        let (groups, thread) = self.encoder.take().context("an earlier write failed")?;
        drop(groups);
        ringtrace_trace::unwind(thread.join())
    }

    /// Puts the file in place, with this further `metadata`. Returns its rows.
    pub fn finish(mut self, metadata: Vec<(&str, String)>) -> Result<u64> {
        self.end_group()?;
        let mut file = self.join()?;
        for (key, value) in metadata {
            file.append_key_value_metadata(KeyValue::new(key.into(), value));
        }
        file.into_inner()?.commit()?;
        Ok(self.rows)
    }
}

/// The thread has the unfinished file, which must be removed before the process ends.
impl Drop for ParquetFile {
    fn drop(&mut self) {
        let _ = self.join();
    }
}

/// The value for `key` in a file's metadata.
pub fn metadata(path: &Path, key: &str) -> Result<Option<String>> {
    let about = ParquetMetaDataReader::new().parse_and_finish(&File::open(path)?)?;
    let pairs = about.file_metadata().key_value_metadata();
    let pair = pairs.and_then(|pairs| pairs.iter().find(|pair| pair.key == key));
    Ok(pair.and_then(|pair| pair.value.clone()))
}

/// Shows `each` the rows of a file of any version.
pub fn read(path: &Path, mut each: impl FnMut(&ParquetRow<'_>) -> Result<()>) -> Result<()> {
    let mut rows = SerializedFileReader::new(File::open(path)?)?.into_iter();
    rows.try_for_each(|row| each(&ParquetRow::deserialize(&row?.to_json_value())?))
}
