//! Puts the times of all clocks on the trace's own, by the snapshots that relate them.

use std::collections::BTreeMap;

use ringtrace_writer::pftrace::schema::clock;

use super::wire::{self, Malformed, value};

/// The clocks that only one sequence knows. It has one or two, and a trace may have a million sequences.
pub type OwnClocks = Vec<OwnClock>;

pub struct OwnClock {
    id: u64,
    /// In nanoseconds.
    unit: i64,
    /// The latest time, if its times are steps.
    last: Option<i64>,
    /// A clock of the whole trace, and what is added to get that one's time.
    base: (u64, i64),
}

#[derive(Default)]
pub struct Clocks {
    /// Our own clocks all start at the trace's `ts` 0, and their times stay as they are.
    pub are_ours: bool,
    /// The trace's own, once a snapshot has said so.
    primary: Option<u64>,
    /// For each other clock: from which of its times on to add what.
    offsets: BTreeMap<u64, BTreeMap<i64, i64>>,
}

fn is_own(id: u64) -> bool {
    (clock::FIRST_OWN..=clock::ABSOLUTE).contains(&id)
}

impl Clocks {
    fn primary(&self) -> u64 {
        self.primary.unwrap_or(clock::BOOTTIME)
    }

    pub fn snapshot(&mut self, message: &[u8], own: &mut OwnClocks) -> Result<(), Malformed> {
        let mut readings = Vec::new();
        wire::fields(message, |field| {
            if field.number == clock::PRIMARY {
                self.primary.get_or_insert(field.value);
            } else if field.number == clock::CLOCKS {
                let wanted = [
                    clock::ID,
                    clock::TIMESTAMP,
                    clock::IS_INCREMENTAL,
                    clock::UNIT,
                ];
                let [id, time, steps, unit] =
                    wire::pick(field.bytes, wanted)?.map(|it| value(it).unwrap_or(0));
                let unit = unit.max(1).cast_signed();
                readings.push((id, time.cast_signed().wrapping_mul(unit), steps != 0, unit));
            }
            Ok(())
        })?;
        let shared = || readings.iter().filter(|(id, ..)| !is_own(*id));
        let base =
            shared().min_by_key(|(id, ..)| (*id != self.primary(), !self.offsets.contains_key(id)));
        let Some(&(base, base_time, ..)) = base else {
            return Ok(());
        };
        let now = self.on_primary(base, base_time);
        for &(id, time, steps, unit) in &readings {
            if is_own(id) {
                let (last, base) = (steps.then_some(time), (base, base_time.wrapping_sub(time)));
                own.retain(|it| it.id != id);
                own.reserve_exact(1);
                own.push(OwnClock {
                    id,
                    unit,
                    last,
                    base,
                });
            } else if id != base {
                self.offsets
                    .entry(id)
                    .or_default()
                    .insert(time, now.wrapping_sub(time));
            }
        }
        Ok(())
    }

    /// As in Perfetto, the latest snapshot before the time counts. A clock that none has is taken for the trace's.
    fn on_primary(&self, id: u64, time: i64) -> i64 {
        let offsets = self.offsets.get(&id).filter(|_| id != self.primary());
        let offset = offsets.and_then(|it| it.range(..=time).next_back().or(it.first_key_value()));
        time.wrapping_add(offset.map_or(0, |(_, offset)| *offset))
    }

    /// A packet's time. `None` if it is on a clock of its sequence that has not been defined.
    #[inline]
    pub fn time(&self, id: Option<u64>, stamp: u64, own: &mut OwnClocks) -> Option<i64> {
        let (id, stamp) = (id.unwrap_or(self.primary()), stamp.cast_signed());
        if !is_own(id) {
            return Some(self.on_primary(id, stamp));
        }
        let clock = own.iter_mut().find(|it| it.id == id)?;
        let time = stamp
            .wrapping_mul(clock.unit)
            .wrapping_add(clock.last.unwrap_or(0));
        clock.last = clock.last.and(Some(time));
        let on_primary = || self.on_primary(clock.base.0, time.wrapping_add(clock.base.1));
        Some(if self.are_ours { time } else { on_primary() })
    }

    /// The Unix time of the trace's time 0, unless its times are Unix times themselves.
    pub fn anchor(&self) -> Option<i64> {
        let offsets = self
            .offsets
            .get(&clock::REALTIME)
            .filter(|_| self.primary() != clock::REALTIME)?;
        offsets.first_key_value()?.1.checked_neg()
    }
}
