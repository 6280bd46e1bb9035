//! What a client and the program say to each other, in version 1.
//!
//! The client sends one line of JSON. The program answers with one, and then, unless that has an `error` or
//! the request was `hello`, with a JSON trace. A client ends a capture by shutting down its side of the
//! socket. The program then completes the trace, and shuts down its own.
//!
//! ```text
//! {"version":1,"request":"capture","categories":"io,db","min_duration_ns":0,"thread_states":false,"stacks":false}
//! {"version":1,"name":"server","notes":[],"private":false}
//! ```
#![cfg_attr(not(unix), allow(dead_code, reason = "only the command uses it there"))]

use std::time::Duration;

use serde_json::{Value, json};

use crate::profile::model::nanos;

/// A request of any other version is refused.
pub const VERSION: u64 = 1;
/// The longest request.
pub const MAX_REQUEST_BYTES: usize = 4096;
/// How long a client may take to send it.
pub const REQUEST_TIME: Duration = Duration::from_secs(2);
/// How soon a program notices that its socket has been removed, and makes it again.
pub const RENEWAL: Duration = Duration::from_secs(1);
/// The most clients at once.
pub const MAX_CLIENTS: usize = 8;
/// The metadata event of [`Action::Watch`]. Its `ts` is the present time. Its arguments are the `count` of open
/// spans; the `oldest` of them, each as its name, its `tid`, its thread's name or "", its `ts` in nanoseconds, its
/// arguments and whether it is async; and `recorded_before`, which is false if spans that began before the client came are unknown.
pub const OPEN_SPANS: &str = "ringtrace.open";

/// What a client wants.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Action {
    /// Only the answer's line.
    #[default]
    Hello,
    /// The events from now on.
    Capture,
    /// The same, and now and then the spans that are open. It has stacks if the program can take them.
    Watch,
    /// The flight recorder's window.
    Recent,
}

const ACTIONS: [(&str, Action); 4] = [
    ("hello", Action::Hello),
    ("capture", Action::Capture),
    ("watch", Action::Watch),
    ("recent", Action::Recent),
];

/// A client's line. The options are those of a stream.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub struct Request {
    pub action: Action,
    pub categories: String,
    pub min_duration: Duration,
    pub thread_states: bool,
    pub stacks: bool,
}

impl Request {
    /// With its line feed.
    pub fn to_line(&self) -> String {
        let action = ACTIONS.iter().find(|(_, action)| *action == self.action);
        let line = json!({
            "version": VERSION, "request": action.map(|(name, _)| name), "categories": self.categories,
            "min_duration_ns": nanos(self.min_duration), "thread_states": self.thread_states, "stacks": self.stacks,
        });
        format!("{line}\n")
    }

    pub(super) fn parse(line: &[u8]) -> Result<Self, String> {
        let line: Value = serde_json::from_slice(line)
            .map_err(|error| format!("the request is not JSON: {error}"))?;
        if line["version"] != VERSION {
            let version = &line["version"];
            return Err(format!(
                "the program has version {VERSION} of the protocol, and the client has {version}"
            ));
        }
        fn option<'a, T: Default>(
            line: &'a Value,
            key: &str,
            read: fn(&'a Value) -> Option<T>,
        ) -> Result<T, String> {
            let value = line.get(key).map(read);
            value
                .unwrap_or(Some(T::default()))
                .ok_or_else(|| format!("the request's {key} has the wrong type"))
        }
        let action = ACTIONS.iter().find(|(name, _)| line["request"] == *name);
        Ok(Self {
            action: action
                .ok_or_else(|| format!("there is no request {}", line["request"]))?
                .1,
            categories: option(&line, "categories", Value::as_str)?.to_owned(),
            min_duration: Duration::from_nanos(option(&line, "min_duration_ns", Value::as_u64)?),
            thread_states: option(&line, "thread_states", Value::as_bool)?,
            stacks: option(&line, "stacks", Value::as_bool)?,
        })
    }
}

/// The program's line, with its `name`: what the client's user should know and whether the program's own trace is
/// private, or why it refuses.
pub(super) fn answer(name: &str, outcome: Result<(&[&str], bool), &str>) -> String {
    let line = match outcome {
        Ok((notes, is_private)) => {
            json!({ "version": VERSION, "name": name, "notes": notes, "private": is_private })
        }
        Err(error) => json!({ "version": VERSION, "name": name, "error": error }),
    };
    format!("{line}\n")
}
