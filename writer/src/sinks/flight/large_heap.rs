//! Decides when the size of the heap calls for a dump.

/// Each mark is a quarter above the size that last passed it, so the number of dumps grows with the logarithm of the heap.
#[derive(Debug)]
pub(super) struct Marks {
    /// For the heap's highest size, which may have lasted a moment.
    highest: u64,
    /// For the size that it keeps through a whole stretch of time, so that no short peak puts off the dump of a leak.
    lasting: u64,
    bytes: u64,
    is_due: bool,
    /// When the present stretch began, and the least bytes in it.
    stretch: (u64, u64),
    last_dump: u64,
}

/// Raises the mark if `bytes` are above it.
fn passes(mark: &mut u64, bytes: u64) -> bool {
    let is_above = bytes > *mark;
    if is_above {
        *mark = bytes.saturating_add(bytes / 4);
    }
    is_above
}

impl Marks {
    pub fn new(limit: u64) -> Self {
        Self {
            highest: limit,
            lasting: limit,
            bytes: 0,
            is_due: false,
            stretch: (0, 0),
            last_dump: 0,
        }
    }

    pub fn note(&mut self, bytes: u64) {
        (self.bytes, self.stretch.1) = (bytes, self.stretch.1.min(bytes));
        self.is_due |= passes(&mut self.highest, bytes);
    }

    /// Whether to dump now. A stretch has this `length`.
    pub fn take_due(&mut self, now: u64, length: u64) -> bool {
        let (began, least) = self.stretch;
        if now.saturating_sub(began) >= length {
            self.stretch = (now, self.bytes);
            // A dump from just before the stretch shows this heap already.
            self.is_due |= passes(&mut self.lasting, least) && self.last_dump + length < began;
        }
        if self.is_due {
            self.last_dump = now;
        }
        std::mem::take(&mut self.is_due)
    }
}

#[test]
fn a_leak_is_dumped_once_for_each_quarter_also_after_higher_peaks() {
    let dumps = |bytes_at: fn(u64) -> u64| {
        let mut marks = Marks::new(100);
        Vec::from_iter((0..1500).filter(|&now| {
            marks.note(bytes_at(now));
            marks.take_due(now, 10)
        }))
    };
    assert_eq!(dumps(|now| now / 10), [1010, 1270]);
    assert_eq!(
        dumps(|now| if now % 50 < 5 { 500 } else { now / 10 }),
        [0, 1020, 1280]
    );
}
