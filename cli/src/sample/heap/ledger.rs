//! Follows the samples of all processes, and knows which were live at the peak.

use foldhash::HashMap;
use ringtrace_core::heap::Estimate;

/// `S` stands for its stack.
struct Sample<S> {
    stack: S,
    size: u64,
    held: Estimate,
    /// Its place in the order of all samples.
    number: u64,
}

struct Process<S> {
    /// By address.
    samples: HashMap<u64, Sample<S>>,
    /// Its exact bytes, as of its last message.
    total: u64,
}

#[derive(Clone, Copy, Default)]
struct Peak {
    /// The exact bytes of all processes, and their estimate.
    total: u64,
    estimate: u64,
    /// How many samples there had been.
    count: u64,
    /// The sample whose message showed the peak. It had to be there, so it stands for no more than itself.
    witness: Option<u64>,
}

pub struct Ledger<S> {
    processes: HashMap<usize, Process<S>>,
    /// The same as at the peak, for now.
    now: Peak,
    peak: Peak,
    /// Those that were live at the peak, and no longer are.
    gone: Vec<Sample<S>>,
}

impl<S> Ledger<S> {
    pub fn new() -> Self {
        Self {
            processes: HashMap::default(),
            now: Peak::default(),
            peak: Peak::default(),
            gone: Vec::new(),
        }
    }

    fn process(&mut self, process: usize) -> &mut Process<S> {
        self.processes.entry(process).or_insert_with(|| Process {
            samples: HashMap::default(),
            total: 0,
        })
    }

    /// `total` is the process's exact bytes, with these.
    pub fn allocated(
        &mut self,
        process: usize,
        address: u64,
        (size, held): (u64, Estimate),
        stack: S,
        total: u64,
    ) {
        let number = self.now.count;
        self.now.count += 1;
        self.now.estimate = self.now.estimate.wrapping_add(held.value);
        let sample = Sample {
            stack,
            size,
            held,
            number,
        };
        // A sample that is still there was freed by code which the runtime does not see.
        if let Some(stale) = self.process(process).samples.insert(address, sample) {
            self.end(stale);
        }
        self.note_total(process, total, number);
    }

    /// The same. Nothing is at an address that the process has inherited.
    pub fn freed(&mut self, process: usize, address: u64, total: u64) {
        if let Some(sample) = self.process(process).samples.remove(&address) {
            self.note_total(process, total, sample.number);
            self.end(sample);
        }
    }

    fn note_total(&mut self, process: usize, total: u64, witness: u64) {
        let before = std::mem::replace(&mut self.process(process).total, total);
        self.now.total = self.now.total.wrapping_add(total).wrapping_sub(before);
        if self.now.total > self.peak.total {
            self.peak_now(Some(witness));
        }
    }

    fn peak_now(&mut self, witness: Option<u64>) {
        self.peak = Peak {
            total: self.peak.total.max(self.now.total),
            witness,
            ..self.now
        };
        self.gone.clear();
    }

    fn end(&mut self, sample: Sample<S>) {
        self.now.estimate = self.now.estimate.wrapping_sub(sample.held.value);
        if sample.number < self.peak.count {
            self.gone.push(sample);
        }
    }

    /// Takes the end of a process, and shows `each` what it still held.
    pub fn ended(&mut self, process: usize, mut each: impl FnMut(&S, Estimate)) {
        // The exact bytes are too low in a child that has freed what it inherited.
        if self.now.estimate > self.peak.estimate {
            self.peak_now(None);
        }
        if let Some(Process { samples, total }) = self.processes.remove(&process) {
            self.now.total = self.now.total.wrapping_sub(total);
            for sample in samples.into_values() {
                each(&sample.stack, sample.held);
                self.end(sample);
            }
        }
    }

    /// Once all processes have ended: what was held at the peak.
    pub fn at_peak(&self) -> impl Iterator<Item = (&S, Estimate)> {
        self.gone
            .iter()
            .map(|it| match self.peak.witness == Some(it.number) {
                true => (&it.stack, Estimate::exact(it.size)),
                false => (&it.stack, it.held),
            })
    }
}

#[test]
fn the_peak_has_what_all_processes_held_at_one_moment() {
    let mut ledger = Ledger::new();
    let sample = |size| (size, Estimate::of_sample(size, 100));
    ledger.allocated(0, 1, sample(5000), "kept", 5000);
    ledger.allocated(0, 2, sample(3000), "early", 8000);
    ledger.freed(0, 2, 8000);
    ledger.allocated(0, 2, sample(2000), "parent", 7000);
    ledger.freed(1, 1, 0);
    ledger.allocated(1, 1, sample(4000), "child", 4000);
    ledger.allocated(1, 3, sample(10), "small", 4010);
    ledger.freed(1, 3, 4010);
    let mut live = Vec::new();
    ledger.ended(1, |name, held| live.push((*name, held.value)));
    ledger.allocated(0, 4, sample(2500), "late", 9500);
    ledger.freed(0, 2, 9500);
    ledger.ended(0, |name, held| live.push((*name, held.value)));
    let mut peak = Vec::from_iter(ledger.at_peak().map(|(name, held)| (*name, held.value)));
    live.sort();
    peak.sort();
    assert_eq!(live, [("child", 4000), ("kept", 5000), ("late", 2500)]);
    assert_eq!(
        peak,
        [
            ("child", 4000),
            ("kept", 5000),
            ("parent", 2000),
            ("small", 10)
        ]
    );
}
