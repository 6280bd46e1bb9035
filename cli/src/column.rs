//! The columns that `--sort` takes, of a profile's table and of a trace's.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum, Serialize, Deserialize)]
pub enum Column {
    #[default]
    #[value(name = "self", alias = "self%")]
    Own,
    Total,
    Wait,
    Calls,
    #[value(alias = "allocations")]
    Allocs,
    Bytes,
    #[value(name = "peak_bytes", alias = "peak")]
    Peak,
    #[value(name = "live_bytes", alias = "live")]
    Live,
    #[value(alias = "name")]
    Function,
    AvgSelf,
    Unknown,
    P50,
    P95,
    P99,
    Max,
    Cpu,
}

impl fmt::Display for Column {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
