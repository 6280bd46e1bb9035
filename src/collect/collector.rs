//! Reads every track, in passes.

use std::collections::VecDeque;

use ringtrace_writer::{Event, Fill, UNTRACKED};

use super::context::Context;
use super::decoder::Decoder;
use super::frame::MAX_OPEN_BYTES;
use super::pairs::Pairs;
use super::reader::{ReadContext, Reader};
use super::track_state::TrackState;
use super::visitor::Visitor;
use ringtrace_core::record::registry::Registry;
use ringtrace_core::record::slot::Slot;

/// Ended threads whose open spans are still shown. Beyond it, the oldest are forgotten.
const MAX_ENDED: usize = 1024;

pub(crate) struct Collector<C> {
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
    scratch: Vec<Slot>,
}

/// What [`Collector::rewind`] goes back to.
pub(crate) struct Bookmark {
    lanes: Vec<TrackState>,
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
            scratch: Vec::new(),
        }
    }

    /// Starts a pass. It covers every event that was recorded before this call (rule 11).
    pub fn begin_pass(&mut self) {
        self.registry.backpressure.begin_pass();
        let new_tracks = self.registry.take_new_tracks();
        if !new_tracks.is_empty() {
            self.readers.extend(new_tracks.into_iter().map(Reader::new));
            self.readers.sort_by_key(|reader| reader.lane.tid);
        }
        self.decoder.now = self.decoder.context.now();
        (self.next, self.taken) = (0, 0.0);
    }

    /// Goes on with the pass. False if the visitor filled up before its end.
    pub fn pull(&mut self, visitor: &mut impl Visitor) -> bool {
        let crowded = self.registry.share_of_tracks(self.readers.len()) > 0.5;
        let mut open_bytes: usize = self.lanes().map(|lane| lane.open_bytes).sum();
        while let Some(reader) = self.readers.get_mut(self.next) {
            open_bytes -= reader.lane.open_bytes;
            let releasing = Some(&self.registry.backpressure).filter(|_| !self.holding);
            if !reader.take_turn(
                ReadContext {
                    decoder: &mut self.decoder,
                    scratch: &mut self.scratch,
                    releasing,
                    crowded,
                    open_room: MAX_OPEN_BYTES.saturating_sub(open_bytes),
                },
                visitor,
            ) {
                return false;
            }
            open_bytes += reader.lane.open_bytes;
            self.taken = self.taken.max(reader.taken);
            self.next += 1;
        }
        if !self.decoder.parked_ends(&self.registry.tickets, visitor)
            || !self.untracked_drops(visitor)
        {
            return false;
        }
        if !self.holding {
            self.release();
        }
        true
    }

    /// A whole pass, for a visitor that never fills up.
    pub fn pass(&mut self, visitor: &mut impl Visitor) {
        self.begin_pass();
        while !self.pull(visitor) {}
    }

    fn untracked_drops(&mut self, visitor: &mut impl Visitor) -> bool {
        let lane = &mut self.untracked;
        let count = self.registry.untracked_drops() - lane.reported;
        if count == 0 || !visitor.reports_drops() {
            return true;
        }
        if !visitor.is_full() && !std::mem::replace(&mut lane.announced, true) {
            lane.announce(|name| visitor.event(name));
        }
        let has_room = !visitor.is_full();
        if has_room {
            visitor.track(UNTRACKED, None);
            lane.report_drops(count, self.decoder.now, visitor);
        }
        has_room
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
        for Reader { track, lane, .. } in self.readers.extract_if(.., |reader| reader.finished) {
            self.registry.retire(&track, lane.reported);
            self.retired_drops += lane.reported;
            self.retired_last = self.retired_last.max(lane.last);
            if !lane.frames.is_empty() {
                self.ended.push_back(lane);
            }
        }
        self.ended
            .drain(..self.ended.len().saturating_sub(MAX_ENDED));
        // Places for tracks can run out as rings do.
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
            lanes: self
                .readers
                .iter()
                .map(|reader| reader.lane.clone())
                .collect(),
            untracked: self.untracked.clone(),
            pairs: self.decoder.pairs.clone(),
        }
    }

    /// Takes a trial pass back.
    pub fn rewind(&mut self, bookmark: Bookmark) {
        for (reader, lane) in self.readers.iter_mut().zip(bookmark.lanes) {
            reader.rewind();
            // A name is news that comes only once.
            let name = reader.lane.name.take();
            reader.lane = lane;
            reader.lane.name = name;
        }
        (self.untracked, self.decoder.pairs) = (bookmark.untracked, bookmark.pairs);
    }

    /// Discards all that is buffered, and in advance the ends of the spans that are open.
    pub fn clear(&mut self) {
        self.pass(&mut ());
        self.registry.take_refusals();
        self.ended.clear();
        self.lanes_mut()
            .flat_map(|lane| &mut lane.frames)
            .for_each(|frame| frame.cleared = true);
        self.decoder
            .pairs
            .halves_mut()
            .for_each(|half| half.frame.cleared = true);
    }

    pub fn open_spans(&mut self, visit: &mut dyn FnMut(&Event<'_>)) {
        for lane in self
            .ended
            .iter()
            .chain(self.readers.iter().map(|reader| &reader.lane))
        {
            self.decoder.open_spans(lane, visit);
        }
        self.decoder.pairs.open_spans(visit);
    }

    pub fn forget_names(&mut self) {
        self.lanes_mut().for_each(|lane| lane.announced = false);
    }

    /// What follows goes to another file. With `continued`, the last one showed the spans that are open,
    /// so this one must show their ends.
    pub fn next_file(&mut self, continued: bool) {
        self.forget_names();
        self.lanes_mut()
            .flat_map(|lane| &mut lane.frames)
            .for_each(|frame| frame.pinned |= continued);
        for half in self.decoder.pairs.halves_mut() {
            half.anchored = false;
            half.frame.pinned |= continued;
        }
        let lasts = self.lanes().map(|lane| lane.last);
        self.decoder.pairs.file_began = lasts.fold(self.retired_last, u64::max);
    }

    /// The drops that any reader has reported, ever.
    pub fn reported_drops(&self) -> u64 {
        self.retired_drops
            + self.untracked.reported
            + self
                .readers
                .iter()
                .map(|reader| reader.lane.reported)
                .sum::<u64>()
    }

    pub fn fill(&self) -> Fill {
        Fill {
            taken: self.taken,
            waiting: self.readers.iter().map(Reader::waiting).fold(0.0, f64::max),
        }
    }

    pub fn readers(&self) -> &[Reader] {
        &self.readers
    }

    /// The lanes of live and ended threads.
    pub fn lanes(&self) -> impl Iterator<Item = &TrackState> {
        self.ended
            .iter()
            .chain(self.readers.iter().map(|reader| &reader.lane))
    }

    fn lanes_mut(&mut self) -> impl Iterator<Item = &mut TrackState> {
        let live = self.readers.iter_mut().map(|reader| &mut reader.lane);
        self.ended
            .iter_mut()
            .chain(live)
            .chain([&mut self.untracked])
    }

    /// Takes up a track where an earlier collector left it. Between `begin_pass` and `pull`.
    pub fn resume(&mut self, lane: TrackState) {
        match self
            .readers
            .iter_mut()
            .find(|reader| reader.lane.tid == lane.tid)
        {
            Some(reader) => reader.lane = lane,
            None => self.ended.push_back(lane),
        }
    }
}
