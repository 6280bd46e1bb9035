//! A flight recorder and its dumps, as the environment describes them.

use std::path::PathBuf;
use std::time::Duration;

use super::builder::StreamBuilder;
use super::handle::Stream;
use super::units::{parse_bytes, parse_duration};
use crate::env::{self, parse_flag};
use crate::os::say;

const RECORDER: &str = "RINGTRACE_FLIGHT_RECORDER";
const DEFAULT_BYTES: u64 = 64 << 20;
const DEFAULT_DUMPS: &str = "dumps/ringtrace.json";
const TRIGGERS: [&str; 4] = [
    "RINGTRACE_DUMP_WHEN_SLOWER_THAN",
    "RINGTRACE_DUMP_ON_CRASH",
    "RINGTRACE_DUMP_ON_SIGNAL",
    "RINGTRACE_DUMP_WHEN_HEAP_ABOVE",
];

/// Settings that have been checked.
pub(super) struct Recorder {
    window: Duration,
    max_bytes: usize,
    dumps: PathBuf,
    slow_spans: Vec<(String, Duration)>,
    on_crash: bool,
    signal: Option<i32>,
    large_heap: Option<u64>,
}

impl Recorder {
    pub fn from_env() -> Option<Self> {
        let Some((window, max_bytes)) = env::parsed(RECORDER, parse_size) else {
            for trigger in TRIGGERS
                .into_iter()
                .filter(|name| env::non_blank(name).is_some())
            {
                say(format_args!(
                    "{trigger} is ignored: it needs {RECORDER}, such as 10s"
                ));
            }
            return None;
        };
        Some(Self {
            window,
            max_bytes,
            dumps: env::non_blank("RINGTRACE_DUMP").map_or(DEFAULT_DUMPS.into(), PathBuf::from),
            slow_spans: env::parsed(TRIGGERS[0], parse_limits).unwrap_or_default(),
            on_crash: env::parsed(TRIGGERS[1], parse_flag).unwrap_or(false),
            signal: env::parsed(TRIGGERS[2], parse_signal),
            large_heap: env::parsed(TRIGGERS[3], parse_heap),
        })
    }

    pub fn builder(&self) -> StreamBuilder {
        let mut builder = Stream::flight_recorder(self.window, self.max_bytes);
        for (name, limit) in &self.slow_spans {
            builder = builder.dump_when_slower_than(name, *limit, &self.dumps);
        }
        if let Some(bytes) = self.large_heap {
            builder = builder.dump_when_heap_above(bytes, &self.dumps);
        }
        if self.on_crash {
            builder = builder.dump_on_crash(&self.dumps);
        }
        match self.signal {
            Some(signal) => builder.dump_on_signal(signal, &self.dumps),
            None => builder,
        }
    }

    pub fn announce(&self) {
        let watches = !self.slow_spans.is_empty() || self.large_heap.is_some();
        let dumps = match watches || self.on_crash || self.signal.is_some() {
            true => format!(", with numbered dumps of {}", self.dumps.display()),
            false => String::new(),
        };
        say(format_args!(
            "keeping the last {:?} in a flight recorder{dumps}",
            self.window
        ));
    }
}

fn parse_size(text: &str) -> Result<(Duration, usize), String> {
    let (window, bytes) = text
        .split_once(',')
        .map_or((text, None), |(window, bytes)| (window, Some(bytes)));
    let bytes = bytes.map_or(Ok(DEFAULT_BYTES), parse_bytes)?;
    let size = (
        parse_duration(window)?,
        bytes.try_into().unwrap_or(usize::MAX),
    );
    let checked = Stream::flight_recorder(size.0, size.1).check();
    checked.map(|_| size).map_err(|error| error.to_string())
}

fn parse_heap(text: &str) -> Result<u64, String> {
    let (bytes, any) = (
        parse_bytes(text)?,
        Stream::flight_recorder(Duration::MAX, usize::MAX),
    );
    let checked = any.dump_when_heap_above(bytes, DEFAULT_DUMPS).check();
    checked.map(|_| bytes).map_err(|error| error.to_string())
}

fn parse_limits(text: &str) -> Result<Vec<(String, Duration)>, String> {
    let limit = |item: &str| {
        let advice = || format!("{item:?} is not a name and a time, such as request=100ms");
        let (name, limit) = item.rsplit_once('=').ok_or_else(advice)?;
        let (name, limit) = (name.trim(), parse_duration(limit)?);
        (!name.is_empty() && !limit.is_zero())
            .then(|| (name.to_owned(), limit))
            .ok_or_else(advice)
    };
    text.split(',').map(limit).collect()
}

fn parse_signal(text: &str) -> Result<i32, String> {
    let name = text.trim().to_ascii_uppercase();
    match name.trim_start_matches("SIG") {
        #[cfg(unix)]
        "USR1" => Ok(libc::SIGUSR1),
        #[cfg(unix)]
        "USR2" => Ok(libc::SIGUSR2),
        other => other
            .parse()
            .map_err(|_| format!("{text:?} is not USR1, USR2 or a signal's number")),
    }
}
