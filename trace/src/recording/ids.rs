//! Finds the flow and async ids that two recordings both use for things of their own.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use foldhash::HashSet;
use foldhash::quality::FixedState;
use ringtrace_writer::Value;

use crate::spool::{Record, Sorter};
use crate::{Field, Phase, TraceEvent};

const STARTS: u32 = 1;
const ENDS: u32 = 2;

/// An id that a file starts or ends something with.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct IdUse {
    key: u64,
    file: u32,
    role: u32,
}

impl Record for IdUse {
    type Key = u64;

    fn key(&self) -> u64 {
        self.key
    }
}

/// A hash of what Perfetto matches the event with others by, unless its id is local to its process.
#[inline]
fn key(event: &TraceEvent<'_>) -> Option<u64> {
    let id = event.shared_id()?.id();
    let scope = match event.phase {
        _ if event.bind_id.is_given() => [Field::Absent; 2],
        phase if phase.is_flow() => [event.cat, event.name],
        _ => [event.cat, Field::Absent],
    };
    Some(FixedState::default().hash_one((id, event.phase.is_flow(), scope.map(Field::text))))
}

impl IdUse {
    #[inline]
    pub fn of(event: &TraceEvent<'_>, file: usize) -> Option<Self> {
        let key = key(event)?;
        let starts = matches!(
            event.phase,
            Phase::FlowStart | Phase::AsyncBegin | Phase::OldAsyncBegin
        ) || event.rest.get("flow_out").text() == "true";
        let (file, role) = (file as u32, if starts { STARTS } else { ENDS });
        Some(Self { key, file, role })
    }
}

/// The ids that get new values, each with the recording in which it does.
#[derive(Default)]
pub struct Collisions(HashSet<(u64, usize)>);

impl Collisions {
    /// Of the recordings that start an id, one keeps it. That is one which leaves the end to another, if there is one.
    pub fn new(mut uses: Sorter<IdUse>, recording_of_file: &[usize]) -> Result<Self> {
        // It comes last, so that the last id is finished like any other.
        uses.push(IdUse {
            key: u64::MAX,
            ..IdUse::zeroed()
        })?;
        let (mut this, mut key, mut roles) = (Self::default(), 0, BTreeMap::new());
        uses.drain(|next| {
            if next.key != key {
                let is_ended_elsewhere = roles.values().any(|role| *role == ENDS);
                let mut starters = Vec::from_iter(roles.iter().filter(|it| it.1 & STARTS != 0));
                starters.sort_by_key(|(_, role)| is_ended_elsewhere && **role != STARTS);
                this.0
                    .extend(starters.iter().skip(1).map(|it| (key, *it.0)));
                (key, roles) = (next.key, BTreeMap::new());
            }
            *roles
                .entry(recording_of_file[next.file as usize])
                .or_insert(0) |= next.role;
            Ok(())
        })?;
        Ok(this)
    }

    /// Shows `visit` an event of `recording`, with a new id if it needs one. That fits a double.
    #[inline]
    pub fn replace(
        &self,
        event: &TraceEvent<'_>,
        recording: usize,
        visit: impl FnOnce(&TraceEvent<'_>) -> Result<()>,
    ) -> Result<()> {
        let collides = |key: &u64| self.0.contains(&(*key, recording));
        let Some(key) = (!self.0.is_empty())
            .then(|| key(event).filter(collides))
            .flatten()
        else {
            return visit(event);
        };
        let number = FixedState::default().hash_one((recording, key)) >> 12;
        let (text, mut event) = (format!("{number:#x}"), *event);
        let global = Value::of("global", &*text).pack();
        let like = |old: Field<'_>| {
            if old.is_string() {
                Field::Str(&text)
            } else {
                Field::Int(number as i64)
            }
        };
        match event.shared_id() {
            id if id == Some(event.bind_id) => event.bind_id = like(event.bind_id),
            id if id == Some(event.id) => event.id = like(event.id),
            _ => event.id2 = Field::Packed(&global),
        }
        visit(&event)
    }
}
