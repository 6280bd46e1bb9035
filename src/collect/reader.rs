//! Empties one track's rings, a turn in each pass.

use std::collections::VecDeque;
use std::sync::Arc;

use super::context::Context;
use super::damage::Trusted;
use super::decoder::Decoder;
use super::track_state::TrackState;
use ringtrace_core::record::backpressure::Backpressure;
use ringtrace_core::record::ring::Consumer;
use ringtrace_core::record::slot::Slot;
use ringtrace_core::record::track::Track;
use ringtrace_writer::Sink;

/// The most records that are decoded between two releases.
const CHUNK: usize = 1024;
/// The records that are copied for an event that may go on in the next block.
const ACROSS_BLOCKS: usize = 8;
/// The writer paces itself as if no ring held more than this, and so keeps a backlog to 128 KiB while it can.
const PACED_RECORDS: usize = 32_768;

struct Ring {
    consumer: Consumer,
    /// Records that this turn has still to decode.
    left: usize,
}

/// What a turn found at its start, before it looked at the rings (rules 3 and 5).
#[derive(Clone, Copy)]
struct Turn {
    closed: bool,
    dropped: u64,
    hole_ticks: u64,
}

/// What the collector lends a reader for its turn.
pub(super) struct ReadContext<'a, C> {
    pub decoder: &'a mut Decoder<C>,
    pub scratch: &'a mut Vec<Slot>,
    /// Where to announce records released on the way. `None` if they are to be held.
    pub releasing: Option<&'a Backpressure>,
    /// The limit on tracks is near, so an ended one cannot be kept for its drops to be reported.
    pub crowded: bool,
    /// What the spans that are still open after the turn may keep. One that begins and ends within a
    /// turn is bounded by its ring, and is never cut.
    pub open_room: usize,
}

pub struct Reader {
    pub track: Arc<Track>,
    pub state: TrackState,
    /// The thread has ended, and all of its records are decoded.
    pub finished: bool,
    /// The share of a ring that the latest turn took.
    pub taken: f64,
    /// Oldest first.
    rings: VecDeque<Ring>,
    turn: Option<Turn>,
}

impl Reader {
    pub fn new(track: Arc<Track>) -> Self {
        let mut state = TrackState::new(track.id);
        state.os_tid = track.thread.id;
        Self {
            state,
            track,
            finished: false,
            taken: 0.0,
            rings: VecDeque::new(),
            turn: None,
        }
    }

    /// A pass that was given up may have left one unfinished.
    pub(super) fn forget_turn(&mut self) {
        self.turn = None;
    }

    /// Brings what a turn looks at first into the cache. In a loop of only this, the tracks' misses overlap.
    #[inline]
    pub(super) fn warm_up(&self) {
        let unread = self.rings.back().map(|ring| ring.consumer.unread());
        std::hint::black_box((self.track.dropped(), self.track.is_closed(), unread));
    }

    fn begin_turn(&mut self) -> Turn {
        let turn = Turn {
            closed: self.track.is_closed(),
            dropped: self.track.dropped(),
            hole_ticks: self.track.hole_ticks(),
        };
        // Before any ring's length: one that has a successor is then seen with all its records (rule 4).
        if let Some(updates) = self.track.take_updates() {
            // Most threads only ever have one, and there may be thousands of them.
            self.rings.reserve_exact(updates.rings.len());
            (self.rings).extend(
                updates
                    .rings
                    .into_iter()
                    .map(|consumer| Ring { consumer, left: 0 }),
            );
            if updates.name.is_some() {
                (self.state.name, self.state.announced) = (updates.name, false);
            }
        }
        self.taken = 0.0;
        for ring in &mut self.rings {
            ring.left = ring.consumer.unread();
            self.taken = ring.share(ring.left);
        }
        turn
    }

    /// Goes on with the turn, or begins one. False if the sink filled up before its end.
    pub(super) fn take_turn<C: Context>(
        &mut self,
        mut reading: ReadContext<'_, C>,
        sink: &mut impl Sink,
    ) -> bool {
        let mut turn = self.turn.unwrap_or_else(|| self.begin_turn());
        self.turn = Some(turn);
        let has_hole = turn.dropped > self.state.reported && sink.reports_drops();
        if has_hole || self.rings.iter().any(|ring| ring.left > 0) {
            if sink.is_full() {
                return false;
            }
            let state = &mut self.state;
            let is_new = !std::mem::replace(&mut state.announced, true);
            sink.thread(state.thread(), is_new);
            if !self
                .rings
                .iter_mut()
                .all(|ring| ring.read_on(&self.track, state, &mut reading, sink))
            {
                return false;
            }
            state.fit(reading.open_room);
            if state.damaged > 0 {
                self.track.count_drops(state.damaged);
                turn.dropped =
                    turn.dropped.max(state.reported) + std::mem::take(&mut state.damaged);
                self.turn = Some(turn);
            }
            // A hole that no record has followed yet.
            if turn.dropped > state.reported && sink.reports_drops() {
                if sink.is_full() {
                    return false;
                }
                let began = state.nanos_at(turn.hole_ticks, &reading.decoder.context);
                state.report_drops(turn.dropped - state.reported, began, sink);
            }
        }
        if turn.closed {
            sink.thread_ended(self.state.tid);
        }
        self.finished = turn.closed && (turn.dropped <= self.state.reported || reading.crowded);
        self.turn = None;
        true
    }

    /// Gives back the records that are decoded, and frees the rings that the thread has left.
    pub fn release(&mut self) {
        (self.rings.iter_mut()).for_each(|ring| ring.consumer.release());
        while self.rings.len() > 1
            && self
                .rings
                .pop_front_if(|ring| ring.consumer.unread() == 0)
                .is_some()
        {
            self.track.ring_freed();
        }
    }

    /// Forgets that the unreleased records were decoded.
    pub fn rewind(&mut self) {
        self.rings
            .iter_mut()
            .for_each(|ring| ring.consumer.rewind());
        (self.turn, self.finished) = (None, false);
    }

    /// The share of the current ring that is yet to be read.
    pub fn waiting(&self) -> f64 {
        (self.rings.back()).map_or(0.0, |ring| ring.share(ring.consumer.unread()))
    }

    /// For each ring in a black box: its serial number, and the records ever decoded from it.
    pub fn positions(&self) -> impl Iterator<Item = (u64, u64)> {
        (self.rings.iter()).filter_map(|ring| ring.consumer.position())
    }
}

impl Ring {
    fn share(&self, records: usize) -> f64 {
        match records {
            0 => 0.0,
            _ => records as f64 / self.consumer.capacity().min(PACED_RECORDS) as f64,
        }
    }

    /// Decodes what is left of the turn. False if the sink filled up first.
    fn read_on<C: Context>(
        &mut self,
        track: &Track,
        state: &mut TrackState,
        reading: &mut ReadContext<'_, C>,
        sink: &mut impl Sink,
    ) -> bool {
        let half = self.consumer.capacity().div_ceil(2);
        let mut least = 1;
        while self.left > 0 {
            if sink.is_full() {
                return false;
            }
            let most = CHUNK.max(least).min(self.left);
            let slots = self.consumer.peek(least, most, reading.scratch);
            let (decoder, complete) = (&mut *reading.decoder, slots.len() == self.left);
            let taken = match self.consumer.text_check() {
                None => decoder.decode(state, slots, complete, sink),
                Some(is_text) => {
                    let dropped = track.dropped();
                    let trusted = Trusted { is_text, dropped };
                    decoder.decode_checked(state, slots, complete, &trusted, sink)
                }
            };
            // With nothing taken, the first event is longer than what was looked at.
            least = match taken {
                0 => ACROSS_BLOCKS.max(2 * slots.len()),
                _ => 1,
            };
            let passed_half = self.left > half && self.left - taken <= half;
            self.consumer.advance(taken);
            self.left -= taken;
            if let Some(room) = reading.releasing {
                self.consumer.release();
                // Waking a thread costs more than a chunk does, so it gets half a ring at a time.
                if (passed_half || self.left == 0) && room.is_on() {
                    room.notify();
                }
            }
        }
        reading.scratch.clear();
        reading.scratch.shrink_to(CHUNK);
        true
    }
}
