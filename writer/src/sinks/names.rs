//! Thread names, for events that were kept in memory with their thread's name before each run of them.

use std::collections::HashMap;

use crate::{Event, Kind, Thread};

/// Each thread's name, and whether the file has it.
#[derive(Default)]
pub(super) struct Names(pub HashMap<u32, (String, bool)>);

impl Names {
    /// Passes `event` on, after its thread's name if the file lacks that. A name is only noted.
    pub fn forward(&mut self, event: &Event<'_>, mut visit: impl FnMut(&Event<'_>)) {
        let tid = event.tid;
        match (event.kind, self.0.get_mut(&tid)) {
            (Kind::ThreadName, Some((name, _))) if **name == *event.name => return,
            (Kind::ThreadName, _) => {
                return drop(self.0.insert(tid, (event.name.to_string(), false)));
            }
            (_, Some((name, given @ false))) => {
                *given = true;
                Thread {
                    tid,
                    name: Some(name),
                }
                .announce(&mut visit);
            }
            _ => {}
        }
        visit(event);
    }
}
