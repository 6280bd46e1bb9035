//! Turns profiling on, and writes the table and the flame graph at exit, where the environment says.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::model::Profile;
use super::snapshot::snapshot;
use super::table::{TERMINAL_ROWS, table_top};
use crate::exit::{self, Ending};
use crate::os::{self, Console, OnceBox, Subsystem, say};
use crate::{env, pid_path};
use ringtrace_core::gate;

/// In a `ringtrace build` binary the injected copy of the library reports on every function, so the
/// project's own copy keeps quiet.
const REPORTS: bool = !cfg!(ringtrace_hosted);

static SETTINGS: OnceBox<Settings> = OnceBox::new();

/// Where the report goes. Paths are absolute, since the program may change its directory.
struct Settings {
    /// `None` for stderr, and `-` for stdout.
    table: Option<PathBuf>,
    flame_graph: Option<PathBuf>,
    top: Option<usize>,
    /// The process that those paths are for.
    pid: u32,
}

/// The process that was given `PROFILE_FILE` and `FLAME_GRAPH`: this one, unless it has inherited the same values.
fn first_to_report() -> u32 {
    const VARIABLE: &str = "RINGTRACE_REPORTER";
    let paths = ["PROFILE_FILE", "FLAME_GRAPH"].map(env::value);
    if paths == [None, None] {
        return os::pid();
    }
    let paths = format!(" {paths:?}");
    let inherited =
        env::value(VARIABLE).and_then(|it| it.to_str()?.strip_suffix(&paths)?.parse().ok());
    inherited.unwrap_or_else(|| {
        os::add_variable(VARIABLE, &format!("{}{paths}", os::pid()));
        os::pid()
    })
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
    if !gate::AVAILABLE || env::profile_flag() == Some(false) {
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
    let output = env::value("PROFILE_FILE").or(env::value("FLAME_GRAPH"));
    if env::profile_flag() == Some(true) || output.is_some() {
        start();
    }
}

impl Settings {
    fn from_env() -> Self {
        let absolute =
            |path: OsString| std::path::absolute(&path).unwrap_or_else(|_| PathBuf::from(path));
        let top = env::value("RINGTRACE_TOP").and_then(|text| {
            let top = text.to_string_lossy().trim().parse().ok();
            if top.is_none() {
                say(format_args!(
                    "ignoring RINGTRACE_TOP={text:?}: expected a number of rows"
                ));
            }
            top
        });
        let table = |path: OsString| {
            if path == "-" {
                PathBuf::from(path)
            } else {
                absolute(path)
            }
        };
        Self {
            table: env::value("PROFILE_FILE").map(table),
            flame_graph: env::value("FLAME_GRAPH").map(absolute),
            top,
            pid: first_to_report(),
        }
    }

    /// A child puts its process id in the name, and leaves its parent's file alone.
    fn path_for_process(&self, path: &Path) -> PathBuf {
        if os::pid() == self.pid || path.exists() && !path.is_file() {
            return path.to_owned();
        }
        pid_path::for_report(path)
    }

    fn print(&self, profile: &Profile, console: Console) -> io::Result<()> {
        let top = self.top.or(console.is_terminal().then_some(TERMINAL_ROWS));
        // On a terminal the program's last line, or `^C`, may be unfinished.
        let gap = if console.is_terminal() { "\n" } else { "" };
        console.write(&format!("{gap}{}", table_top(profile, top)))
    }

    fn write_table(&self, profile: &Profile) {
        if let Some(path) = &self.table {
            let (place, outcome) = if path == Path::new("-") {
                ("stdout".into(), self.print(profile, Console::Stdout))
            } else {
                let path = self.path_for_process(path);
                let outcome = write_file(&path, &table_top(profile, self.top));
                (path, outcome)
            };
            let Err(error) = outcome else { return };
            let place = place.display();
            say(format_args!("cannot write the profile to {place}: {error}"));
        }
        let _ = self.print(profile, Console::Stderr);
    }

    fn write_flame_graph(&self, profile: &Profile) {
        let Some(path) = self
            .flame_graph
            .as_ref()
            .map(|path| self.path_for_process(path))
        else {
            return;
        };
        let place = path.display();
        match write_file(&path, &profile.flame_graph()) {
            Ok(()) => say(format_args!("flame graph written to {place}")),
            Err(error) => say(format_args!(
                "cannot write the flame graph to {place}: {error}"
            )),
        }
    }
}

fn write_file(path: &Path, text: &str) -> io::Result<()> {
    os::check_file_size(text.len() as u64)?;
    fs::write(path, text)
}

fn report(_: Ending) {
    gate::set_profiling(false);
    os::block_write_signals();
    let profile = snapshot();
    if let Some(settings) = SETTINGS.get().filter(|_| !profile.rows.is_empty()) {
        settings.write_table(&profile);
        settings.write_flame_graph(&profile);
    }
}
