//! Sums the walk through a trace's spans, by name and by call path.

use foldhash::HashMap;
use ringtrace::__private::{FunctionId, PathId, ProfileBuilder};

use crate::spans::{Names, Span};

/// The most call paths in a flame graph. The time of any further one stays with its caller.
const MAX_PATHS: usize = 100_000;

/// The figures of one name. Times are nanoseconds.
#[derive(Clone, Default)]
pub struct Row {
    pub name: u32,
    pub own: u64,
    /// Of nested spans with this name, only the outermost counts.
    pub total: u64,
    /// How many never ended.
    pub open: u64,
    /// How many are around the walk's present place.
    active: u64,
    durations: Vec<u64>,
}

impl Row {
    pub fn calls(&self) -> u64 {
        self.durations.len() as u64
    }

    /// p50, p95, p99 and the maximum of the durations, by nearest rank.
    pub fn percentiles(&mut self) -> [u64; 4] {
        let count = self.durations.len();
        let mut done = 0;
        [50, 95, 99, 100].map(|percent| {
            let rank = (count * percent).div_ceil(100) - 1;
            let value = *self.durations[done..].select_nth_unstable(rank - done).1;
            done = rank;
            value
        })
    }
}

/// A row for each name.
#[derive(Default)]
pub struct Tally(Vec<Row>);

impl Tally {
    #[inline]
    pub fn enter(&mut self, span: &Span) {
        if self.0.len() <= span.name as usize {
            self.0.resize(span.name as usize + 1, Row::default());
        }
        self.0[span.name as usize].active += 1;
    }

    #[inline]
    pub fn leave(&mut self, span: &Span, own: u64) {
        let row = &mut self.0[span.name as usize];
        row.name = span.name;
        row.active -= 1;
        row.own = row.own.saturating_add(own);
        row.total = row
            .total
            .saturating_add(if row.active == 0 { span.nanos() } else { 0 });
        row.open += u64::from(span.is_open());
        row.durations.push(span.nanos());
    }

    /// The rows with calls, the largest self time first.
    pub fn into_rows(mut self, names: &Names) -> Vec<Row> {
        self.0.retain(|row| row.calls() > 0);
        self.0
            .sort_by(|a, b| (b.own, names.text(a.name)).cmp(&(a.own, names.text(b.name))));
        self.0
    }
}

/// The call paths, for a flame graph.
#[derive(Default)]
pub struct Paths {
    pub builder: ProfileBuilder,
    functions: HashMap<u32, FunctionId>,
    edges: HashMap<(Option<PathId>, u32), PathId>,
    /// For each span around the present place: its path and true, or its caller's and false.
    stack: Vec<(PathId, bool)>,
    /// Whether [`MAX_PATHS`] was reached.
    pub merged: bool,
}

impl Paths {
    pub fn enter(&mut self, span: &Span, names: &Names) {
        let caller = self.stack.last().copied();
        let edge = (caller.map(|(path, _)| path), span.name);
        let known = self.edges.get(&edge).copied();
        let place = match (caller, known) {
            (Some((path, false)), _) => (path, false),
            (_, Some(path)) => (path, true),
            (Some((path, _)), None) if self.edges.len() >= MAX_PATHS => (path, false),
            (_, None) => {
                let function = self.functions.entry(span.name);
                let function =
                    function.or_insert_with(|| self.builder.function(names.text(span.name)));
                let path = self.builder.path(edge.0, *function);
                self.edges.insert(edge, path);
                (path, true)
            }
        };
        self.merged |= !place.1;
        self.stack.push(place);
    }

    pub fn leave(&mut self, own: u64) {
        match self.stack.pop() {
            Some((path, true)) => self.builder.add(path, 1, own),
            Some((path, false)) => self.builder.add_merged(path, own),
            None => {}
        }
    }
}
