//! The options that say how a profile is shown, which `profile` and `report` share.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{NonEmptyStringValueParser, PathBufValueParser, TypedValueParser};
use ringtrace::__private::{TERMINAL_ROWS, paragraph};
use serde::{Deserialize, Serialize};

use super::data::Recording;
use super::fold::{Folded, Frames};
use super::{callers, flame, footer, json, table};

#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
pub struct View {
    /// Which functions of a profile keep their own time [default: crates]
    #[arg(long, value_enum, value_name = "WHICH")]
    pub frames: Option<Frames>,
    /// In place of a profile's table, show who calls this function and what it calls
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub callers: Option<String>,
    /// Show the first N rows [default: 30 on a terminal, else all]
    #[arg(long, value_name = "N")]
    pub top: Option<usize>,
    /// Also write a flame graph [default: flame.svg]
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "flame.svg")]
    #[arg(value_parser = PathBufValueParser::new().try_map(crate::write::flame_path))]
    pub flame: Option<PathBuf>,
}

impl View {
    /// The table, or the callers and callees, and then the footer.
    pub fn text(&self, recording: &Recording, is_terminal: bool) -> Result<String> {
        let profile = self.fold(recording);
        let top = self.top.or(is_terminal.then_some(TERMINAL_ROWS));
        let body = match &self.callers {
            Some(name) => callers::text(recording, &profile, name, top)?,
            None => table::text(&profile, top),
        };
        Ok(body + "\n" + &paragraph(&footer::lines(&profile)))
    }

    /// Every row and the run's facts, as a line of JSON.
    pub fn json(&self, recording: &Recording) -> String {
        json::text(&self.fold(recording))
    }

    /// Writes the flame graph and says so, if one is asked for.
    pub fn write_flame(&self, recording: &Recording) -> Result<()> {
        let Some(path) = &self.flame else {
            return Ok(());
        };
        let profile = self.fold(recording);
        flame::write(
            path,
            &flame::call_tree(&profile),
            &flame::annotations(&profile),
        )
    }

    /// The flame graph as SVG.
    pub fn flame_graph(&self, recording: &Recording) -> String {
        let profile = self.fold(recording);
        flame::call_tree(&profile).annotated_flame_graph(&flame::annotations(&profile))
    }

    fn fold<'a>(&self, recording: &'a Recording) -> Folded<'a> {
        Folded::new(recording, self.frames.unwrap_or_default())
    }
}
