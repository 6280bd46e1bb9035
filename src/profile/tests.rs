//! Random programs on a made-up clock, checked against a plain stack.

use std::collections::BTreeMap;

use ringtrace_core::site::Site;
use ringtrace_core::tree::*;

use super::footer;
use super::snapshot::profile_of;

thread_local! {
    static OWN_POOL: &'static Pool = Box::leak(Box::default());
}

#[derive(Debug, Default, PartialEq)]
struct Totals {
    calls: u64,
    own: u64,
    total: u64,
}

/// Makes calls in a tree, and works out the expected figures with a plain stack.
struct Program {
    writer: PoolWriter,
    sites: Vec<&'static Site>,
    now: u64,
    /// The function, and when it was entered if it is the outermost call.
    stack: Vec<(usize, Option<u64>)>,
    open: Vec<u32>,
    expected: BTreeMap<usize, Totals>,
}

impl Program {
    fn new(functions: u32) -> Self {
        let site = |line| &*Box::leak(Box::new(Site::new("f", "", "f.rs", line)));
        Self {
            writer: PoolWriter::new(pool()),
            sites: (0..functions).map(site).collect(),
            now: 1,
            stack: Vec::new(),
            open: vec![0; functions as usize],
            expected: BTreeMap::new(),
        }
    }

    fn work(&mut self, ticks: u64) {
        self.now += ticks;
        if let Some((function, _)) = self.stack.last() {
            self.expected.get_mut(function).unwrap().own += ticks;
        }
    }

    fn call(&mut self, callee: Callee) {
        assert!(self.writer.enter(callee, self.now));
    }

    fn enter(&mut self, function: usize) {
        self.call(Callee::Site(self.sites[function]));
        self.expected.entry(function).or_default().calls += 1;
        self.open[function] += 1;
        let since = (self.open[function] == 1).then_some(self.now);
        self.stack.push((function, since));
    }

    fn leave(&mut self) {
        self.writer.leave(self.now);
        self.close();
    }

    fn close(&mut self) {
        let (function, since) = self.stack.pop().unwrap();
        self.open[function] -= 1;
        self.expected.get_mut(&function).unwrap().total += since.map_or(0, |at| self.now - at);
    }

    fn run_randomly(&mut self, random: &mut fastrand::Rng, steps: usize, deepest: usize) {
        for _ in 0..steps {
            if self.stack.is_empty() || self.stack.len() < deepest && random.bool() {
                self.enter(random.usize(..self.sites.len()));
            } else {
                self.leave();
            }
            self.work(random.u64(1..100));
        }
    }

    /// Ends the thread with its calls still open. The next call is a new thread's.
    fn end_thread(&mut self) {
        self.writer.finish(self.now);
        while !self.stack.is_empty() {
            self.close();
        }
    }

    fn check(&mut self) {
        self.end_thread();
        let found = rows().into_iter().map(|row| {
            let totals = Totals {
                calls: row.calls,
                own: row.self_time.as_nanos() as u64,
                total: row.total_time.as_nanos() as u64,
            };
            (row.line as usize, totals)
        });
        assert_eq!(found.collect::<BTreeMap<_, _>>(), self.expected);
    }
}

fn pool() -> &'static Pool {
    OWN_POOL.with(|pool| *pool)
}

fn rows() -> Vec<crate::profile::Row> {
    profile_of(pool(), 1.0).rows
}

fn footer() -> String {
    footer::lines(&profile_of(pool(), 1.0)).join("\n")
}

fn paths() -> usize {
    let nodes = pool().trees().flat_map(Tree::nodes);
    nodes.filter(|node| node.parent.is_some()).count()
}

#[test]
fn counts_and_times_are_exact_through_recursion_and_thread_ends() {
    for seed in 0..40 {
        let run = move || {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut program = Program::new(random.u32(1..9));
            for _ in 0..3 {
                program.run_randomly(&mut random, 1000, 40);
                program.check();
            }
            assert_eq!(
                pool().trees().count(),
                1,
                "each thread adds to the last one's tree"
            );
            assert!(!footer().contains("merged"));
        };
        std::thread::spawn(run).join().unwrap();
    }
}

#[test]
fn deep_recursion_folds_into_few_nodes() {
    let mut program = Program::new(3);
    (0..50_000).for_each(|_| program.enter(0));
    assert_eq!(paths(), 1);
    (0..50_000).for_each(|depth| program.enter(1 + depth % 2));
    assert_eq!(paths(), 4);
    program.work(7);
    program.check();
}

#[test]
fn past_the_size_limit_paths_merge_and_the_table_stays_exact() {
    let mut program = Program::new(60);
    program.run_randomly(&mut fastrand::Rng::with_seed(1), 3 * MAX_PATHS, 12);
    program.check();
    assert!(paths() <= MAX_PATHS);
    assert!(footer().contains("call paths were merged"));
    let svg = profile_of(pool(), 1.0).flame_graph();
    assert!(svg.contains("(merged paths)") && svg.contains("too narrow or too deep"));
    assert_eq!(svg.matches("<g class=\"box\"").count(), 20_000);
}

#[test]
fn past_the_depth_limit_paths_merge_and_the_table_stays_exact() {
    let mut program = Program::new(700);
    for function in 0..600 {
        program.enter(function);
        program.work(3);
    }
    assert_eq!(paths(), usize::from(MAX_DEPTH));
    program.run_randomly(&mut fastrand::Rng::with_seed(2), 20_000, 650);
    program.check();
    assert!(footer().contains("call paths were merged"));
}

#[test]
fn past_the_limit_of_open_calls_counts_stay_exact() {
    let mut program = Program::new(2);
    let [outer, inner] = [0, 1].map(|index| Callee::Site(program.sites[index]));
    (0..MAX_OPEN_CALLS).for_each(|_| program.call(outer));
    (0..5).for_each(|_| program.call(inner));
    (0..5).for_each(|_| program.writer.leave(program.now));
    program.writer.leave(program.now);
    program.call(inner);
    program.writer.finish(program.now + 9);
    let found = rows()
        .into_iter()
        .map(|row| (row.calls, row.self_time.as_nanos()));
    assert_eq!(Vec::from_iter(found), [(6, 9), (MAX_OPEN_CALLS as u64, 0)]);
    assert!(footer().contains("nested more than"));
}

#[test]
fn run_time_names_are_bounded_and_no_call_is_lost() {
    let mut program = Program::new(1);
    for number in (0..MAX_NAMES + 500).chain(0..10) {
        program.call(Callee::Named(&format!("job {number}"), program.sites[0]));
        program.writer.leave(program.now);
    }
    let rows = rows();
    let calls = |name| rows.iter().find(|row| row.name == name).unwrap().calls;
    assert_eq!(rows.len(), MAX_NAMES + 1);
    assert_eq!(
        [calls("job 9"), calls("job 10"), calls(OTHER_NAMES)],
        [2, 1, 500]
    );
    assert!(footer().contains(OTHER_NAMES));
}
