//! The options that say how a profile is shown, which `profile` and `report` share.

use std::borrow::Cow;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{NonEmptyStringValueParser, PathBufValueParser, TypedValueParser};
use ringtrace::__private::{Annotations, TERMINAL_ROWS, paragraph};
use ringtrace::profile::Profile;
use serde::{Deserialize, Serialize};

use super::data::Recording;
use super::fold::{Folded, Frames};
use super::{callers, flame, footer, json, lines, select, table};
use crate::column::Column;
use crate::terminal::harmless;

#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
pub struct View {
    /// Which functions of a profile keep their own time [default: crates]
    #[arg(long, value_enum, value_name = "WHICH")]
    pub frames: Option<Frames>,
    /// In place of a profile's table, show who calls this function and what it calls
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub callers: Option<String>,
    /// In place of a profile's table, show this function's source with the time or the memory of each line
    #[arg(long, value_name = "NAME", conflicts_with = "callers", value_parser = NonEmptyStringValueParser::new())]
    pub lines: Option<String>,
    /// Keep only a profile's stacks that go through this function
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub focus: Option<String>,
    /// Order the table by this column [default: self]. With live_bytes, a heap's flame graph shows those too
    #[arg(long, value_enum, value_name = "COLUMN", conflicts_with_all = ["callers", "lines"])]
    pub sort: Option<Column>,
    /// Show the first N rows [default: 30 on a terminal, else all]
    #[arg(long, value_name = "N")]
    pub top: Option<usize>,
    /// Also write a flame graph [default: flame.svg]
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "flame.svg")]
    #[arg(value_parser = PathBufValueParser::new().try_map(crate::output::flame_path))]
    #[arg(default_value_if("inverted", "true", "flame.svg"))]
    pub flame: Option<PathBuf>,
    /// Write the flame graph upside down: self time at the bottom, and the callers above it
    #[arg(long)]
    pub inverted: bool,
}

impl View {
    /// The table, the callers and callees, or the lines, and then the footer.
    pub fn text(&self, recording: &Recording, is_terminal: bool) -> Result<String> {
        let top = self.top.or(is_terminal.then_some(TERMINAL_ROWS));
        self.show(recording, |profile| {
            let body = match (&self.callers, &self.lines) {
                (Some(name), _) => callers::text(profile, name, top)?,
                (_, Some(name)) => lines::text(profile, name)?,
                _ => table::text(profile, profile.sorted(self.sort.unwrap_or_default())?, top),
            };
            Ok(body + "\n" + &paragraph(&footer::lines(profile)))
        })
    }

    /// Every row and the run's facts, as a line of JSON.
    pub fn json(&self, recording: &Recording) -> Result<String> {
        self.show(recording, |profile| {
            let mut report = json::report(profile, profile.sorted(self.sort.unwrap_or_default())?);
            if let Some(name) = &self.lines {
                report["lines"] = lines::json(profile, name)?;
            }
            Ok(harmless(&report.to_string()) + "\n")
        })
    }

    /// Writes the flame graph and says so, if one is asked for.
    pub fn write_flame(&self, recording: &Recording, inputs: &[PathBuf]) -> Result<()> {
        let Some(path) = &self.flame else {
            return Ok(());
        };
        let (tree, annotations) = self.flame_parts(recording)?;
        flame::write(path, inputs, &tree, &annotations)
    }

    /// The flame graph as SVG.
    pub fn flame_graph(&self, recording: &Recording) -> Result<String> {
        let (tree, annotations) = self.flame_parts(recording)?;
        Ok(tree.annotated_flame_graph(&annotations))
    }

    fn flame_parts(&self, recording: &Recording) -> Result<(Profile, Annotations)> {
        self.show(recording, |profile| {
            let (mut tree, mut annotations) =
                (flame::call_tree(profile), flame::annotations(profile));
            if self.inverted {
                flame::invert(&mut tree, &mut annotations);
            }
            Ok((tree, annotations))
        })
    }

    /// Gives `render` the recording, focused and folded.
    fn show<T>(
        &self,
        recording: &Recording,
        render: impl FnOnce(&Folded) -> Result<T>,
    ) -> Result<T> {
        let recording = match &self.focus {
            Some(name) => Cow::Owned(select::focus(recording, name)?),
            None => Cow::Borrowed(recording),
        };
        render(&Folded::new(&recording, self.frames.unwrap_or_default()).measured_by(self.sort))
    }
}
