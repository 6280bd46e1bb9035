//! A folder to run the command in, and short ways to write events.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Folder(TempDir);

#[derive(Debug)]
pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A folder whose `in.json` is an array of these events.
    pub fn with(events: &[Value]) -> Self {
        let folder = Self::new();
        folder.save("in.json", events);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn save(&self, name: &str, events: &[Value]) {
        self.write(name, json!(events).to_string());
    }

    pub fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn names(&self) -> Vec<String> {
        let name = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string();
        let mut names: Vec<_> = fs::read_dir(&self.0).unwrap().flat_map(name).collect();
        names.sort();
        names
    }

    /// The command with these arguments, which spaces divide.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringtrace"));
        command.args(arguments.split(' ')).current_dir(&self.0);
        command
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        let output = self.command(arguments).output().unwrap();
        Outcome {
            code: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    pub fn succeed(&self, arguments: &str) -> Outcome {
        let outcome = self.run(arguments);
        assert_eq!(outcome.code, 0, "{arguments}: {outcome:?}");
        outcome
    }

    /// The message of a command that must fail.
    pub fn fail(&self, arguments: &str) -> String {
        let outcome = self.run(arguments);
        assert_eq!(outcome.code, 1, "{arguments}: {outcome:?}");
        outcome.stderr
    }

    /// What `report --json` prints.
    pub fn report(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.succeed(&format!("report --json {arguments}")).stdout).unwrap()
    }

    /// The events that a command writes.
    pub fn events(&self, arguments: &str) -> Vec<Value> {
        self.succeed(&format!("{arguments} -o out.json"));
        serde_json::from_str(&self.text("out.json")).unwrap()
    }
}

/// An event of thread 1 in process 1.
pub fn event(ph: &str, name: &str, ts: f64) -> Value {
    json!({ "name": name, "cat": "", "ph": ph, "pid": 1, "tid": 1, "ts": ts })
}

pub fn span(name: &str, ts: f64, dur: f64) -> Value {
    with(event("X", name, ts), json!({ "dur": dur }))
}

pub fn with(mut event: Value, keys: Value) -> Value {
    event
        .as_object_mut()
        .unwrap()
        .extend(keys.as_object().unwrap().clone());
    event
}

pub fn on(tid: u32, event: Value) -> Value {
    with(event, json!({ "tid": tid }))
}

pub fn thread_name(name: &str) -> Value {
    with(
        event("M", "thread_name", 0.0),
        json!({ "args": { "name": name } }),
    )
}

pub fn anchor(unix_ns: u64) -> Value {
    with(
        event("M", "ringtrace.clock", 0.0),
        json!({ "args": { "unix_ns": unix_ns.to_string() } }),
    )
}

pub fn filter(args: Value) -> Value {
    with(event("M", "ringtrace.filter", 0.0), json!({"args": args}))
}

pub fn dropped(ts: f64, count: u64) -> Value {
    with(
        event("i", "ringtrace.dropped", ts),
        json!({ "s": "t", "args": { "count": count } }),
    )
}

pub fn arrow(ph: &str, ts: f64, id: u64) -> Value {
    with(event(ph, "job", ts), json!({ "id": id, "bp": "e" }))
}

pub fn task(ph: &str, ts: f64) -> Value {
    with(event(ph, "task", ts), json!({ "id2": { "local": "0x1" } }))
}

/// These keys of each object, as rows of JSON.
pub fn columns(objects: &[Value], keys: &[&str]) -> Value {
    let row = |object: &Value| {
        keys.iter()
            .map(|key| object[key].clone())
            .collect::<Value>()
    };
    objects.iter().map(row).collect()
}

pub fn rows(report: &Value, keys: &[&str]) -> Value {
    columns(report["functions"].as_array().unwrap(), keys)
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}

/// The same span, as a slice or a life of the task `number`. A `parent` of 0 is none.
pub fn of_task(number: u64, parent: u64, mut event: Value) -> Value {
    event["args"]["ringtrace.task"] = json!(number);
    if parent != 0 {
        event["args"]["ringtrace.parent"] = json!(parent);
    }
    event
}

/// The begin and the end of a task's life.
pub fn life(name: &str, [number, parent]: [u64; 2], from: f64, to: f64, args: Value) -> [Value; 2] {
    let id = json!({ "id2": { "local": format!("{number:#x}") } });
    let begin = with(
        with(event("b", name, from), id.clone()),
        json!({ "args": args }),
    );
    [
        of_task(number, parent, begin),
        with(event("e", name, to), id),
    ]
}

/// The row for the states of thread `tid`, in which each lasts until the next begins, and the last is open.
pub fn states(tid: u32, changes: &[(f64, &str)]) -> Vec<Value> {
    let row = json!({ "args": { "name": "state", "states_of": tid } });
    let mut events = vec![on(tid + 100, with(thread_name(""), row))];
    for (at, (ts, name)) in changes.iter().enumerate() {
        let state = match changes.get(at + 1) {
            Some((next, _)) => span(name, *ts, next - ts - 0.001),
            None => event("B", name, *ts),
        };
        events.push(on(
            tid + 100,
            with(state, json!({ "cat": "ringtrace.state" })),
        ));
    }
    events
}

pub fn dump(ts: f64) -> Value {
    event("M", "ringtrace.dump", ts)
}
