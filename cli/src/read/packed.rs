//! Parses many files at once, on all cores, into a form that is quick to read again in any order.
//!
//! An event keeps only the fields of [`Event`], and so serves an analysis but not a new trace. Metadata and any
//! unusual event stay whole, as JSON.

use std::num::NonZero;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable};
use ringtrace_core::os::lock;
use ringtrace_writer::Buffer;

use super::event::{Event, Id, Member, Visitor};
use super::field::Field;
use super::input::{Findings, Input};
use super::json::Json;
use crate::spool::{Spool, SpoolReader};
use crate::terminal::{Progress, counted};
use crate::write::respell;

/// [`Head::phase`] of what is not a usual event.
const WHOLE: u8 = 0;
const KEY: u8 = 1;
const ITEM: u8 = 2;

/// The start of a piece. Its texts follow, as JSON.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, packed)]
struct Head {
    phase: u8,
    offset: u64,
    ts: i64,
    /// -1 for none.
    dur: i64,
    pid: i32,
    tid: i32,
    /// Of all texts but the last.
    lengths: [u16; 4],
}

/// One file's part of a spool.
pub struct Packed {
    spool: Arc<Mutex<SpoolReader>>,
    pieces: Range<u64>,
    findings: Findings,
}

#[derive(Default)]
struct Packer {
    spool: Spool,
    piece: Buffer,
}

impl Packer {
    /// False, with nothing written, if a text is too long.
    #[inline]
    fn push(&mut self, mut head: Head, texts: [Field<'_>; 5]) -> Result<bool> {
        self.piece.truncate(0);
        self.piece.put(&[0; size_of::<Head>()]);
        let mut lengths = [0; 4];
        for (at, text) in texts.into_iter().enumerate() {
            let start = self.piece.len();
            match text {
                Field::Absent => continue,
                Field::Json(json) => self.piece.put(json.0),
                other => respell::field(&mut self.piece, other),
            }
            match (lengths.get_mut(at), u16::try_from(self.piece.len() - start)) {
                (Some(place), Ok(length)) => *place = length,
                (Some(_), Err(_)) => return Ok(false),
                (None, _) => {}
            }
        }
        head.lengths = lengths;
        let texts = &self.piece[size_of::<Head>()..];
        self.spool
            .push_parts([bytemuck::bytes_of(&head), texts])
            .map(|_| true)
    }

    fn push_unusual(&mut self, head: Head, first: Field<'_>, last: Field<'_>) -> Result<()> {
        let absent = Field::Absent;
        self.push(head, [first, absent, absent, absent, last])
            .map(drop)
    }
}

impl Visitor for Packer {
    #[inline]
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        let small = |id: Id<'_>| i32::try_from(id.number()?).ok();
        let offset = event.offset;
        if let (Some((ts, _)), Some(pid), Some(tid)) =
            (event.extent(), small(event.pid), small(event.tid))
            && event.phase.is_ascii_alphabetic()
            && !event.bind_id.is_given()
        {
            let (phase, dur, lengths) = (event.phase, event.dur.unwrap_or(-1), [0; 4]);
            let head = Head {
                phase,
                offset,
                ts,
                dur,
                pid,
                tid,
                lengths,
            };
            if self.push(
                head,
                [event.name, event.cat, event.id, event.id2, event.args],
            )? {
                return Ok(());
            }
        }
        let mut text = Buffer::default();
        respell::event(&mut text, event);
        let head = Head {
            phase: WHOLE,
            offset,
            ..Head::default()
        };
        self.push_unusual(head, Field::Absent, Field::Json(Json(&text)))
    }

    /// Only what may be an anchor is kept.
    fn member(&mut self, member: Member<'_>) -> Result<()> {
        let (phase, first, last) = match member {
            Member::Key(key, _) => (KEY, None, key),
            Member::Item(key, value) if Field::Json(value).scaled(0).is_some() => {
                (ITEM, key, value)
            }
            Member::Item(..) => return Ok(()),
        };
        let head = Head {
            phase,
            ..Head::default()
        };
        self.push_unusual(
            head,
            first.map_or(Field::Absent, Field::Json),
            Field::Json(last),
        )
    }
}

/// Reads each of the `inputs`, which from then on give what was packed.
pub fn pack(inputs: &mut [Input]) -> Result<()> {
    let sizes = inputs
        .iter()
        .map(|input| input.path.metadata().ok().map(|it| it.len()));
    let label = format!("reading {}", counted(inputs.len() as u64, "file"));
    let (progress, next) = (Progress::bytes(label, sizes.sum()), AtomicUsize::new(0));
    let work = || -> Result<Vec<(usize, Packed)>> {
        let (mut packer, mut done) = (Packer::default(), Vec::new());
        // Relaxed: the number only hands out the files.
        while let at = next.fetch_add(1, Ordering::Relaxed)
            && let Some(input) = inputs.get(at)
        {
            let start = packer.spool.position();
            let findings = input.read_within(&progress, &mut packer);
            let findings = findings.inspect_err(|_| next.store(inputs.len(), Ordering::Relaxed))?;
            done.push((at, start..packer.spool.position(), findings));
        }
        let shared = Arc::new(Mutex::new(packer.spool.into_reader(256 << 10)?));
        let packed = |(at, pieces, findings)| {
            (
                at,
                Packed {
                    spool: Arc::clone(&shared),
                    pieces,
                    findings,
                },
            )
        };
        Ok(done.into_iter().map(packed).collect())
    };
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let outcomes = thread::scope(|scope| {
        let threads = Vec::from_iter(
            (0..cores.min(inputs.len()))
                .map(|_| super::thread().spawn_scoped(scope, work).expect("a thread")),
        );
        Vec::from_iter(
            threads
                .into_iter()
                .map(|thread| crate::unwind(thread.join())),
        )
    });
    for outcome in outcomes {
        for (at, packed) in outcome? {
            inputs[at].packed = Some(packed);
        }
    }
    Ok(())
}

impl Packed {
    pub(super) fn read(&self, visitor: &mut impl Visitor) -> Result<Findings> {
        let (mut spool, mut position) = (lock(&self.spool), self.pieces.start);
        while position < self.pieces.end {
            let (head, mut rest) = spool.get(position)?.split_at(size_of::<Head>());
            let head: Head = bytemuck::pod_read_unaligned(head);
            let [name, cat, id, id2] = { head.lengths }.map(|length| {
                let text;
                (text, rest) = rest.split_at(length.into());
                Field::of_json(text)
            });
            let offset = head.offset;
            match (head.phase, name) {
                (WHOLE, _) => {
                    let event = Event::parse(rest).context("a temporary file is damaged")?;
                    visitor.event(&Event { offset, ..event })?;
                }
                (KEY, _) => visitor.member(Member::Key(Json(rest), None))?,
                (ITEM, Field::Json(key)) => visitor.member(Member::Item(Some(key), Json(rest)))?,
                (ITEM, _) => visitor.member(Member::Item(None, Json(rest)))?,
                (phase, name) => visitor.event(&Event {
                    offset,
                    phase,
                    ts: Some(head.ts),
                    dur: Some(head.dur).filter(|dur| *dur >= 0),
                    pid: Id::Number(head.pid.into()),
                    tid: Id::Number(head.tid.into()),
                    name,
                    cat,
                    id,
                    id2,
                    args: Field::of_json(rest),
                    ..Event::default()
                })?,
            }
            position = spool.next_position();
        }
        Ok(self.findings.clone())
    }
}
