//! Thread names, for events that were kept in memory with their thread's name before each run of them.

use std::collections::HashMap;

use crate::{Event, Kind, NamedThread, Role};

/// Each thread's name and role, and whether the file has it.
#[derive(Default)]
pub(super) struct Names(pub HashMap<u32, (String, Role, bool)>);

impl Names {
    /// Passes `event` on, after its thread's name if the file lacks that. A name is only noted.
    pub fn forward(&mut self, event: &Event<'_>, mut visit: impl FnMut(&Event<'_>)) {
        let tid = event.tid;
        match (event.kind, self.0.get_mut(&tid)) {
            (Kind::ThreadName(_), Some((name, ..))) if **name == *event.name => return,
            (Kind::ThreadName(role), _) => {
                return drop(self.0.insert(tid, (event.name.to_string(), role, false)));
            }
            (_, Some((name, role, given @ false))) => {
                *given = true;
                NamedThread {
                    tid,
                    name: Some(name),
                    role: *role,
                }
                .announce(&mut visit);
            }
            _ => {}
        }
        visit(event);
    }
}
