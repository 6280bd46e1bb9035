//! Puts events on their threads, and joins the begin and the end of each slice.
//!
//! A slice of a thread's track becomes an `X`. One of any other track becomes an async span, with the track as its id.

use anyhow::Result;
use foldhash::HashMap;
use ringtrace_writer::Value;
use ringtrace_writer::pftrace::schema::VALUE_SUFFIX;

use super::decode::{Form, Place};
use super::tracks::Tracks;
use crate::{Field, Phase, TraceEvent};

/// What takes the events.
pub trait Out: FnMut(&TraceEvent<'_>) -> Result<()> {}

impl<F: FnMut(&TraceEvent<'_>) -> Result<()>> Out for F {}

/// A slice that has begun: its time, and its event in packed form. The slices and arrows in it that began at the same
/// time follow there. They come after it, since on a tie a viewer goes by the file's order.
struct Begun(Option<i64>, Vec<u8>);

#[derive(Default)]
pub struct Slices {
    /// By track, and by `pid` and `tid`. Outermost first.
    open: HashMap<(u64, [i64; 2]), Vec<Begun>>,
    /// The buffers of those that have ended, for later ones to use.
    spare: Vec<Vec<u8>>,
    /// The number of the arrow that each flow is drawing, and how many there have been.
    flows: HashMap<u64, i64>,
    arrows: i64,
    stray_ends: u64,
    pub async_arrow_ends: u64,
}

fn unpack(mut bytes: &[u8]) -> impl Iterator<Item = TraceEvent<'_>> {
    std::iter::from_fn(move || (!bytes.is_empty()).then(|| TraceEvent::unpack(&mut bytes)))
}

/// Gives an event to `out`, or to the innermost slice of `stack` if that began at the same time.
#[inline(always)]
fn send(event: &TraceEvent<'_>, stack: &mut [Begun], out: &mut impl Out) -> Result<()> {
    match stack.last_mut() {
        _ if event.ts.is_none() => Ok(()),
        Some(Begun(ts, tied)) if *ts == event.ts => {
            event.pack(tied);
            Ok(())
        }
        _ => out(event),
    }
}

impl Slices {
    #[inline]
    pub fn take(
        &mut self,
        tracks: &Tracks,
        place: Place,
        event: &mut TraceEvent<'_>,
        out: &mut impl Out,
    ) -> Result<()> {
        if place.form == Form::Whole {
            return out(event);
        }
        let owner = tracks.owner(place.track);
        let thread = owner.map_or(place.thread, |(_, thread)| thread);
        [event.pid, event.tid] = thread.map(Field::Int);
        let (mut copy, mut event) = (None, &*event);
        if let Some(ids) = owner.and_then(|(track, _)| track.real_ids.as_deref()) {
            let copy = copy.insert(*event);
            Field::Json(ids).members(|key, id| copy.set(key.unquoted(), id));
            event = copy;
        }
        let is_on_thread = tracks.are_ours
            || match (place.track, owner) {
                (0, None) => thread != [0; 2],
                _ => tracks.get(place.track).is_some_and(|it| it.tid.is_some()),
            };
        if place.form == Form::Legacy || event.phase == Phase::Instant && is_on_thread {
            return send(event, &mut [], out);
        } else if event.phase == Phase::Counter {
            let name = tracks
                .get(place.counter)
                .and_then(|it| it.name.as_deref())
                .unwrap_or("");
            let name = Field::Str(name.strip_suffix(VALUE_SUFFIX).unwrap_or(name));
            // In JSON a counter is its process's, so a thread's needs an id.
            let tid = tracks.owner(place.counter).and_then(|(track, _)| track.tid);
            let id = tid.map(|tid| tid.to_string());
            return out(&TraceEvent {
                id: id.as_deref().map_or(Field::Absent, Field::Str),
                name,
                ..*event
            });
        } else if !is_on_thread {
            return self.take_async((place.track, thread), event, out);
        }

        // Our further tracks of a thread have slices that overlap those of its first.
        let track = if tracks.are_ours { place.track } else { 0 };
        let stack = self.open.entry((track, thread)).or_default();
        match event.phase {
            Phase::Begin => {
                let mut bytes = self.spare.pop().unwrap_or_default();
                bytes.clear();
                event.pack(&mut bytes);
                stack.push(Begun(event.ts, bytes));
                Ok(())
            }
            Phase::End => {
                let Some(Begun(_, bytes)) = stack.pop() else {
                    self.stray_ends += 1;
                    return Ok(());
                };
                let mut tied = &bytes[..];
                let mut slice = TraceEvent::unpack(&mut tied);
                let args =
                    (event.args.is_present()).then(|| slice.args.merged_with(event.args).pack());
                slice.args = args.as_deref().map_or(slice.args, Field::Packed);
                let dur = (event.ts.zip(slice.ts)).map(|(end, ts)| end.saturating_sub(ts).max(0));
                (slice.phase, slice.dur) = (Phase::Complete, dur);
                send(&slice, stack, out)?;
                unpack(tied).try_for_each(|event| send(&event, stack, out))?;
                self.spare.push(bytes);
                Ok(())
            }
            _ => {
                let mut event = *event;
                let (flow, ends) = (event.id.id(), event.phase == Phase::FlowEnd);
                let known = if ends {
                    self.flows.remove(&flow)
                } else {
                    self.flows.get(&flow).copied()
                };
                if known.is_none() && !ends {
                    (event.phase, self.arrows) = (Phase::FlowStart, self.arrows + 1);
                    self.flows.insert(flow, self.arrows);
                }
                event.ts = event.ts.filter(|_| known.is_some() || !ends);
                (event.name, event.cat) = (Field::Str("flow"), Field::Str("flow"));
                let (id, rest) = (
                    Field::Int(known.unwrap_or(self.arrows)),
                    Value::of("bp", "e").pack(),
                );
                send(
                    &TraceEvent {
                        id,
                        rest: Field::Packed(&rest),
                        ..event
                    },
                    stack,
                    out,
                )
            }
        }
    }

    fn take_async(
        &mut self,
        key: (u64, [i64; 2]),
        event: &TraceEvent<'_>,
        out: &mut impl Out,
    ) -> Result<()> {
        let id2 = Value::of("local", Value::Str(format!("{:#x}", key.0))).pack();
        let mut event = TraceEvent {
            id2: Field::Packed(&id2),
            ..*event
        };
        let (mut stack, mut begun) = (self.open.remove(&key).unwrap_or_default(), Vec::new());
        match event.phase {
            Phase::Begin => {
                event.phase = Phase::AsyncBegin;
                event.pack(&mut begun);
                stack.push(Begun(None, begun));
            }
            Phase::End if !stack.is_empty() => {
                begun = stack.remove(stack.len() - 1).1;
                let begin = TraceEvent::unpack(&mut &begun[..]);
                (event.phase, event.name, event.cat) = (Phase::AsyncEnd, begin.name, begin.cat);
            }
            Phase::End => (self.stray_ends, event.ts) = (self.stray_ends + 1, None),
            Phase::Instant => (event.phase, event.rest) = (Phase::AsyncInstant, Field::Absent),
            _ => (self.async_arrow_ends, event.ts) = (self.async_arrow_ends + 1, None),
        }
        self.open
            .extend((!stack.is_empty()).then_some((key, stack)));
        send(&event, &mut [], out)
    }

    /// After damage. Any open slice's end may be lost, and the next end would then be the wrong one.
    pub fn forget_open(&mut self, out: &mut impl Out) -> Result<()> {
        let mut all = self.open.drain().flat_map(|(_, stack)| stack);
        all.try_for_each(|Begun(_, bytes)| unpack(&bytes).skip(1).try_for_each(|it| out(&it)))
    }

    /// Emits the threads' slices that never ended. Returns how many ends had no begin.
    pub fn finish(self, out: &mut impl Out) -> Result<u64> {
        let mut open = Vec::from_iter(self.open);
        open.sort_by_key(|(key, _)| *key);
        for Begun(ts, bytes) in open.into_iter().flat_map(|(_, stack)| stack) {
            (unpack(&bytes).filter(|_| ts.is_some())).try_for_each(|it| out(&it))?;
        }
        Ok(self.stray_ends)
    }
}
