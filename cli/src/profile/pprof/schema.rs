//! The fields of pprof's `profile.proto` that ringtrace uses, and the names that it puts in them.
//!
//! A string is an index into `string_table`, and an id is never 0. pprof's `int64` fields are unsigned here,
//! which is the same on the wire.

use prost::Message;

use crate::profile::data::{Owner, Run};

pub const VERSION: u32 = 2;
pub const VERSION_COMMENT: &str = "ringtrace profile, format ";
pub const RUN_COMMENT: &str = "#run ";

/// The name and unit of each of a sample's values.
pub const SAMPLE_TYPES: [(&str, &str); 6] = [
    ("samples", "count"),
    CPU,
    ("wait", "nanoseconds"),
    ("calls", "count"),
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
];
pub const CPU: (&str, &str) = ("cpu", "nanoseconds");

/// Those of a profile of the heap, and the label that has the standard deviation of each.
pub const HEAP_TYPES: [(&str, &str); 2] = [("peak_bytes", "bytes"), ("live_bytes", "bytes")];
pub const DEVIATIONS: [&str; 2] = ["peak_deviation", "live_deviation"];

pub fn sample_types(run: &Run) -> &'static [(&'static str, &'static str)] {
    if run.heap.is_some() {
        &HEAP_TYPES
    } else {
        &SAMPLE_TYPES
    }
}

/// The label of a sample that holds counts, and its two values.
pub const COUNTED: &str = "counted";
pub const CALLS: &str = "calls";
pub const ALLOCATIONS: &str = "allocations";

/// The label of a stack in a profile of several runs. Its number is the run's, from 1.
pub const RUN: &str = "run";

/// The mappings after the first, which is the workspace's and has the program's name.
pub const MAPPINGS: [(Owner, &str); 3] = [
    (Owner::Dependency, "[dependencies]"),
    (Owner::System, "[system]"),
    (Owner::Label, "[labels]"),
];

#[derive(Clone, Message)]
pub struct Profile {
    #[prost(message, repeated, tag = "1")]
    pub sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    pub sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    pub mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    pub location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    pub function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    pub string_table: Vec<String>,
    #[prost(uint64, tag = "10")]
    pub duration_nanos: u64,
    #[prost(message, optional, tag = "11")]
    pub period_type: Option<ValueType>,
    #[prost(uint64, tag = "12")]
    pub period: u64,
    #[prost(uint64, repeated, tag = "13")]
    pub comment: Vec<u64>,
    #[prost(uint64, tag = "14")]
    pub default_sample_type: u64,
}

#[derive(Clone, Message)]
pub struct ValueType {
    #[prost(uint64, tag = "1")]
    pub r#type: u64,
    #[prost(uint64, tag = "2")]
    pub unit: u64,
}

#[derive(Clone, Message)]
pub struct Sample {
    /// The innermost frame comes first.
    #[prost(uint64, repeated, tag = "1")]
    pub location_id: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    pub value: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    pub label: Vec<Label>,
}

#[derive(Clone, Message)]
pub struct Label {
    #[prost(uint64, tag = "1")]
    pub key: u64,
    #[prost(uint64, tag = "2")]
    pub str: u64,
    #[prost(uint64, tag = "3")]
    pub num: u64,
}

#[derive(Clone, Message)]
pub struct Mapping {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "5")]
    pub filename: u64,
    /// Keeps pprof from looking for the program to find symbols.
    #[prost(bool, tag = "7")]
    pub has_functions: bool,
}

#[derive(Clone, Message)]
pub struct Location {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    pub line: Vec<Line>,
}

#[derive(Clone, Message)]
pub struct Line {
    #[prost(uint64, tag = "1")]
    pub function_id: u64,
    #[prost(uint64, tag = "2")]
    pub line: u64,
}

/// It has no `system_name`: given one that equals `name`, pprof takes `<T as Trait>` for C++ and cuts it out.
#[derive(Clone, Message)]
pub struct Function {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub name: u64,
    #[prost(uint64, tag = "4")]
    pub filename: u64,
    #[prost(uint64, tag = "5")]
    pub start_line: u64,
}
