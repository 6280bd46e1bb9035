//! Colours the new side's flame graph by the change in each call path's total.

use std::collections::HashMap;

use ringtrace::__private::{Annotations, Mark, call_paths};
use ringtrace_core::heap::Estimate;

use super::compare::{Comparison, difference, percentage};
use super::side::Side;

const GREY: [u8; 3] = [0xe2, 0xdf, 0xd9];

/// The paths of both sides. Two are the same if they have the same names from the root on.
#[derive(Default)]
struct Paths<'a> {
    /// By the caller's index and the function's name.
    indices: HashMap<(Option<usize>, &'a str), usize>,
    /// The old and the new total.
    totals: Vec<[Estimate; 2]>,
}

impl<'a> Paths<'a> {
    /// Adds the side's totals to `column`, and returns the index of each of its paths.
    fn add(&mut self, side: &'a Side, column: usize) -> Vec<usize> {
        let mut indices = Vec::new();
        for path in call_paths(&side.call_tree) {
            let name = side
                .call_tree
                .rows()
                .get(path.row)
                .map_or("", |row| &row.name);
            let key = (path.parent.map(|parent| indices[parent]), name);
            let index = *self.indices.entry(key).or_insert_with(|| {
                self.totals.push(Default::default());
                self.totals.len() - 1
            });
            self.totals[index][column] += Estimate {
                value: path.total,
                variance: side.path_variances.get(indices.len()).map_or(0.0, |it| *it),
            };
            indices.push(index);
        }
        indices
    }
}

pub fn annotations(comparison: &Comparison) -> Annotations {
    let mut paths = Paths::default();
    paths.add(comparison.old, 0);
    let drawn = paths.add(comparison.new, 1);
    let spell = |amount| comparison.new.call_tree.origin().format(amount);
    let mark = |index: usize| {
        let [old, new] = paths.totals[index].map(|it| it.value);
        let mut text = match percentage(old, new) {
            Some(percent) => {
                let change = difference(old, new, spell);
                format!("was {}: {change}, {percent}", spell(old))
            }
            None => "new".to_owned(),
        };
        if comparison.path_is_noise(paths.totals[index]) {
            text += ", within the noise";
            return Mark { colour: GREY, text };
        }
        Mark {
            colour: colour(old, new),
            text,
        }
    };
    let mut notes = comparison.sides();
    notes.push(format!(
        "Widths are the new {}. Red grew, blue shrank, grey is within the noise. A path that is gone has no box.",
        comparison.new.drawn
    ));
    Annotations {
        notes,
        warnings: comparison.warnings(),
        marks: drawn.into_iter().map(mark).collect(),
    }
}

/// Red for growth and blue for the opposite, deeper for a larger ratio.
fn colour(old: u64, new: u64) -> [u8; 3] {
    let depth = old.abs_diff(new) as f64 / old.max(new) as f64;
    let pale = (200.0 - 105.0 * depth) as u8;
    if new > old {
        [0xff, pale, pale]
    } else {
        [pale, pale + 25, 0xff]
    }
}
