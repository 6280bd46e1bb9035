//! Turning the profile on, and the report at exit.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::model::Profile;
use super::table::{TERMINAL_ROWS, table_top};
use crate::env;
use crate::exit::{self, Ending};
use crate::os::{self, Console, OnceBox, Subsystem, say};
use ringtrace_core::gate;

/// In a `ringtrace build` binary the injected copy of the library reports on every function, so the
/// project's own copy keeps quiet.
const REPORTS: bool = !cfg!(ringtrace_hosted);

static SETTINGS: OnceBox<Settings> = OnceBox::new();

/// Where the report goes. Paths are absolute, since the program may change its directory.
struct Settings {
    table: Destination,
    flame_graph: Option<PathBuf>,
    top: Option<usize>,
    pid: u32,
}

enum Destination {
    Console(Console),
    File(PathBuf),
}

/// Turns profiling on for every thread, and has the table printed when the process exits.
///
/// It does nothing if `PROFILE` is false in the environment. `PROFILE_FILE` and `FLAME_GRAPH` say
/// where the report goes. For a report after Ctrl-C or a crash, also call `finalize_on_signals`.
///
/// ```
/// ringtrace::profile::start();
/// let _span = ringtrace::span("work");
/// ```
pub fn start() {
    if !gate::AVAILABLE || switch() == Some(false) {
        return;
    }
    if REPORTS {
        SETTINGS.get_or_init(Settings::from_env);
        exit::register(Subsystem::Profile, report);
    }
    gate::set_profiling(true);
}

/// Starts profiling if the environment asks for it.
pub(crate) fn init_from_env() {
    if switch() == Some(true) || setting("PROFILE_FILE").or(setting("FLAME_GRAPH")).is_some() {
        start();
    }
}

/// Starts the profile of a `ringtrace build` binary. Call it from `main` or later: Rust sets up its
/// report of a stack overflow only if it finds no other handler.
pub fn start_injected() {
    start();
    #[cfg(feature = "signals")]
    if gate::load().profiles()
        && let Err(error) = exit::finalize_on_signals()
    {
        say(format_args!("no report after a signal: {error}"));
    }
}

fn switch() -> Option<bool> {
    env::flag(&std::env::var("PROFILE").ok()?)
}

fn setting(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

impl Settings {
    fn from_env() -> Self {
        let absolute = |path| std::path::absolute(&path).unwrap_or_else(|_| PathBuf::from(path));
        let top = setting("RINGTRACE_TOP").and_then(|text| {
            let top = text.to_string_lossy().trim().parse().ok();
            if top.is_none() {
                say(format_args!(
                    "ignoring RINGTRACE_TOP={text:?}: expected a number of rows"
                ));
            }
            top
        });
        Self {
            table: match setting("PROFILE_FILE") {
                None => Destination::Console(Console::Stderr),
                Some(path) if path == "-" => Destination::Console(Console::Stdout),
                Some(path) => Destination::File(absolute(path)),
            },
            flame_graph: setting("FLAME_GRAPH").map(absolute),
            top,
            pid: os::pid(),
        }
    }

    /// A forked child puts its process id in the name, and leaves its parent's file alone.
    fn own(&self, path: &Path) -> PathBuf {
        if os::pid() == self.pid || path.exists() && !path.is_file() {
            return path.to_owned();
        }
        let mut extension = std::ffi::OsString::from(os::pid().to_string());
        if let Some(last) = path.extension() {
            extension.extend([".".as_ref(), last]);
        }
        path.with_extension(extension)
    }

    fn print(&self, profile: &Profile, console: Console) -> io::Result<()> {
        let top = self.top.or(console.is_terminal().then_some(TERMINAL_ROWS));
        // On a terminal the program's last line, or `^C`, may be unfinished.
        let gap = if console.is_terminal() { "\n" } else { "" };
        console.write(&format!("{gap}{}", table_top(profile, top)))
    }

    fn write_table(&self, profile: &Profile) {
        let (place, outcome) = match &self.table {
            Destination::Console(Console::Stderr) => {
                let _ = self.print(profile, Console::Stderr);
                return;
            }
            Destination::Console(console) => ("stdout".into(), self.print(profile, *console)),
            Destination::File(path) => {
                let path = self.own(path);
                let outcome = fs::write(&path, table_top(profile, self.top));
                (path, outcome)
            }
        };
        if let Err(error) = outcome {
            let place = place.display();
            say(format_args!("cannot write the profile to {place}: {error}"));
            let _ = self.print(profile, Console::Stderr);
        }
    }

    fn write_flame_graph(&self, profile: &Profile) {
        let Some(path) = self.flame_graph.as_ref().map(|path| self.own(path)) else {
            return;
        };
        let place = path.display();
        match fs::write(&path, profile.flame_graph()) {
            Ok(()) => say(format_args!("flame graph written to {place}")),
            Err(error) => say(format_args!(
                "cannot write the flame graph to {place}: {error}"
            )),
        }
    }
}

fn report(_: Ending) {
    gate::set_profiling(false);
    os::block_write_signals();
    let profile = super::gather::snapshot();
    if let Some(settings) = SETTINGS.get().filter(|_| !profile.rows.is_empty()) {
        settings.write_table(&profile);
        settings.write_flame_graph(&profile);
    }
}
