//! Reads every track, in passes.

use std::collections::VecDeque;

use ringtrace_writer::{Event, Fill, UNTRACKED};

use super::context::Context;
use super::decoder::Decoder;
use super::frame::{Frame, MAX_OPEN_BYTES};
use super::pairs::Pairs;
use super::reader::{ReadContext, Reader};
use super::track_state::TrackState;
use ringtrace_core::record::registry::Registry;
use ringtrace_core::record::slot::Slot;
use ringtrace_writer::Sink;

/// Ended threads whose open spans are still shown. Beyond it, the oldest are forgotten.
const MAX_ENDED: usize = 1024;

/// With more tracks than these, most of an idle pass is spent waiting for memory.
const MANY_TRACKS: usize = 64;

/// How often the pool's free pages age, in nanoseconds.
const AGING_PERIOD: u64 = 1_000_000_000;

pub struct Collector<C> {
    registry: &'static Registry,
    pub decoder: Decoder<C>,
    /// In the order of their tracks.
    readers: Vec<Reader>,
    /// The reader whose turn it is.
    next: usize,
    /// Threads that ended with spans open. The one that calls `exit` can look like that.
    ended: VecDeque<TrackState>,
    /// Where the drops of threads without a track are shown.
    untracked: TrackState,
    /// The drops that were reported for tracks that are gone.
    retired_drops: u64,
    /// The time of the latest record of those tracks.
    retired_last: u64,
    /// Records stay in their rings until [`Collector::release`].
    holding: bool,
    taken: f64,
    /// The pool's count of what it got back, when the pass began.
    returned_before: usize,
    /// When the pool's free pages last aged.
    aged: u64,
    scratch: Vec<Slot>,
}

/// What [`Collector::rewind`] goes back to.
pub struct Bookmark {
    states: Vec<TrackState>,
    untracked: TrackState,
    pairs: Pairs,
}

impl<C: Context> Collector<C> {
    pub fn new(registry: &'static Registry, context: C) -> Self {
        let mut untracked = TrackState::new(UNTRACKED);
        untracked.name = Some("threads without a track".into());
        Self {
            registry,
            decoder: Decoder::new(context),
            readers: Vec::new(),
            next: 0,
            ended: VecDeque::new(),
            untracked,
            retired_drops: 0,
            retired_last: 0,
            holding: false,
            taken: 0.0,
            returned_before: 0,
            aged: 0,
            scratch: Vec::new(),
        }
    }

    /// Starts a pass. It covers every event that was recorded before this call (rule 11).
    pub fn begin_pass(&mut self) {
        self.registry.backpressure.begin_pass();
        self.meet_new_tracks();
        self.readers.iter_mut().for_each(Reader::forget_turn);
        if self.readers.len() > MANY_TRACKS {
            self.readers.iter().for_each(Reader::warm_up);
        }
        self.decoder.now = self.decoder.context.now();
        (self.next, self.taken) = (0, 0.0);
        self.returned_before = self.registry.pool.returned_bytes();
        if self.decoder.now.saturating_sub(self.aged) >= AGING_PERIOD {
            self.aged = self.decoder.now;
            self.registry.pool.age();
        }
    }

    /// Gives each new track a reader. Only between passes.
    pub fn meet_new_tracks(&mut self) {
        let new_tracks = self.registry.take_new_tracks();
        if !new_tracks.is_empty() {
            self.readers.extend(new_tracks.into_iter().map(Reader::new));
            // The sort would first allocate as much again.
            if !self.readers.is_sorted_by_key(|reader| reader.state.tid) {
                self.readers.sort_by_key(|reader| reader.state.tid);
            }
        }
    }

    /// Goes on with the pass. False if the sink filled up before its end.
    pub fn pull(&mut self, sink: &mut impl Sink) -> bool {
        let crowded = self.registry.is_crowded();
        let mut open_bytes: usize = self.states().map(|state| state.open_bytes).sum();
        while let Some(reader) = self.readers.get_mut(self.next) {
            open_bytes -= reader.state.open_bytes;
            let releasing = Some(&self.registry.backpressure).filter(|_| !self.holding);
            if !reader.take_turn(
                ReadContext {
                    decoder: &mut self.decoder,
                    scratch: &mut self.scratch,
                    releasing,
                    crowded,
                    open_room: MAX_OPEN_BYTES.saturating_sub(open_bytes),
                },
                sink,
            ) {
                return false;
            }
            open_bytes += reader.state.open_bytes;
            self.taken = self.taken.max(reader.taken);
            self.next += 1;
        }
        if !self.decoder.stored_ends(&self.registry.tickets, sink) || !self.untracked_drops(sink) {
            return false;
        }
        if !self.holding {
            self.release();
        }
        true
    }

    /// A whole pass, for a sink that never fills up.
    pub fn pass(&mut self, sink: &mut impl Sink) {
        self.begin_pass();
        while !self.pull(sink) {}
    }

    fn untracked_drops(&mut self, sink: &mut impl Sink) -> bool {
        let state = &mut self.untracked;
        let count = self.registry.untracked_drops() - state.reported;
        if count == 0 || !sink.reports_drops() {
            return true;
        }
        if sink.is_full() {
            return false;
        }
        let is_new = !std::mem::replace(&mut state.announced, true);
        sink.thread(state.thread(), is_new);
        state.report_drops(count, self.decoder.now, sink);
        true
    }

    /// Gives back all that has been read: records, tickets, and the tracks of ended threads.
    pub fn release(&mut self) {
        self.readers.iter_mut().for_each(Reader::release);
        self.decoder
            .pairs
            .done
            .drain(..)
            .for_each(|ticket| self.registry.tickets.give_back(ticket));
        let before = self.readers.len();
        self.next -= self.readers[..self.next]
            .iter()
            .filter(|reader| reader.finished)
            .count();
        for Reader { track, state, .. } in self.readers.extract_if(.., |reader| reader.finished) {
            self.registry.retire(&track, state.reported);
            self.retired_drops += state.reported;
            self.retired_last = self.retired_last.max(state.last);
            if !state.frames.is_empty() {
                self.ended.push_back(state);
            }
        }
        self.ended
            .drain(..self.ended.len().saturating_sub(MAX_ENDED));
        // Tracks can run out as rings do.
        self.taken = self
            .taken
            .max(self.registry.share_of_tracks(before - self.readers.len()));
        if self.next == self.readers.len() {
            self.registry.backpressure.end_pass();
        } else {
            self.registry.backpressure.notify();
        }
    }

    /// Sets whether records stay in their rings until [`Collector::release`].
    pub fn hold(&mut self, holding: bool) {
        self.holding = holding;
    }

    /// Begins a pass that can be taken back, and holds its records.
    pub fn begin_trial_pass(&mut self) -> Bookmark {
        self.hold(true);
        self.begin_pass();
        Bookmark {
            states: self
                .readers
                .iter()
                .map(|reader| reader.state.clone())
                .collect(),
            untracked: self.untracked.clone(),
            pairs: self.decoder.pairs.clone(),
        }
    }

    /// Takes a trial pass back.
    pub fn rewind(&mut self, bookmark: Bookmark) {
        for (reader, state) in self.readers.iter_mut().zip(bookmark.states) {
            reader.rewind();
            // The thread's name is reported once, so keep it until it is written.
            let name = reader.state.name.take();
            reader.state = state;
            reader.state.name = name;
        }
        (self.untracked, self.decoder.pairs) = (bookmark.untracked, bookmark.pairs);
    }

    /// Discards all that is buffered, and in advance the ends of the spans that are open.
    pub fn clear(&mut self) {
        self.pass(&mut ());
        self.registry.take_refusals();
        self.ended.clear();
        self.each_open_frame(|frame| frame.cleared = true);
    }

    pub fn open_spans(&self, all_names: bool, visit: &mut dyn FnMut(&Event<'_>)) {
        for state in self.states() {
            self.decoder.open_spans(state, all_names, visit);
        }
        self.decoder.pairs.open_spans(visit);
    }

    pub fn forget_names(&mut self) {
        self.states_mut().for_each(|state| state.announced = false);
    }

    /// Has the ends of the spans that are open pass any minimum duration.
    pub fn pin_open_spans(&mut self) {
        self.each_open_frame(|frame| frame.pinned = true);
    }

    fn each_open_frame(&mut self, mut change: impl FnMut(&mut Frame)) {
        self.states_mut()
            .flat_map(|state| &mut state.frames)
            .for_each(&mut change);
        (self.decoder.pairs.waiting_mut()).for_each(|unpaired| change(&mut unpaired.frame));
    }

    /// What follows goes to another file, where no arrow can lead from the slices so far.
    pub fn next_file(&mut self) {
        self.forget_names();
        (self.decoder.pairs.waiting_mut()).for_each(|unpaired| unpaired.anchored = false);
        let lasts = self.states().map(|state| state.last);
        self.decoder.pairs.file_began = lasts.fold(self.retired_last, u64::max);
    }

    /// The drops that any reader has reported, ever.
    pub fn reported_drops(&self) -> u64 {
        self.retired_drops
            + self.untracked.reported
            + self
                .readers
                .iter()
                .map(|reader| reader.state.reported)
                .sum::<u64>()
    }

    pub fn fill(&self) -> Fill {
        // The pool can run out as a ring does.
        let pool = &self.registry.pool;
        let returned = pool.returned_bytes().wrapping_sub(self.returned_before);
        Fill {
            taken: self.taken.max(pool.share_of_limit(returned)),
            waiting: self.readers.iter().map(Reader::waiting).fold(0.0, f64::max),
        }
    }

    pub fn readers(&self) -> &[Reader] {
        &self.readers
    }

    /// The states of live and ended threads.
    pub fn states(&self) -> impl Iterator<Item = &TrackState> {
        self.ended
            .iter()
            .chain(self.readers.iter().map(|reader| &reader.state))
    }

    fn states_mut(&mut self) -> impl Iterator<Item = &mut TrackState> {
        let live = self.readers.iter_mut().map(|reader| &mut reader.state);
        self.ended
            .iter_mut()
            .chain(live)
            .chain([&mut self.untracked])
    }

    /// Takes up a track where an earlier collector left it. Between `begin_pass` and `pull`.
    pub fn resume(&mut self, state: TrackState) {
        match (self.readers).binary_search_by_key(&state.tid, |reader| reader.state.tid) {
            Ok(at) => self.readers[at].state = state,
            Err(_) => self.ended.push_back(state),
        }
    }
}
