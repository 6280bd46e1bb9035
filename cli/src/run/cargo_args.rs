//! The options of `cargo build` and `cargo run`, accepted in any order among ours and passed on.

use std::ffi::{OsStr, OsString};

use anyhow::{Result, bail};
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

/// Long name, short name, the value's name if it takes one, and help.
const OPTIONS: &[(&str, Option<char>, Option<&str>, &str)] = &[
    ("package", Some('p'), Some("SPEC"), "Package to use"),
    ("workspace", None, None, "Build all packages"),
    ("exclude", None, Some("SPEC"), "Package not to build"),
    ("bin", None, Some("NAME"), "Binary to use"),
    ("bins", None, None, "Build all binaries"),
    ("example", None, Some("NAME"), "Example to use"),
    ("examples", None, None, "Build all examples"),
    ("test", None, Some("NAME"), "Test to use"),
    ("tests", None, None, "Use all tests"),
    ("bench", None, Some("NAME"), "Benchmark to use"),
    ("benches", None, None, "Use all benchmarks"),
    (
        "lib",
        None,
        None,
        "Use the library; to run it, its unit tests",
    ),
    ("all-targets", None, None, "Build all targets"),
    ("features", Some('F'), Some("LIST"), "Features to turn on"),
    ("all-features", None, None, "Turn on all features"),
    ("no-default-features", None, None, "Leave `default` off"),
    ("release", Some('r'), None, "The default profile here"),
    ("profile", None, Some("NAME"), "Profile, such as `dev`"),
    ("target", None, Some("TRIPLE"), "Target to build for"),
    ("target-dir", None, Some("DIR"), "Build in DIR/ringtrace"),
    ("manifest-path", None, Some("PATH"), "Path to Cargo.toml"),
    ("ignore-rust-version", None, None, "Ignore `rust-version`"),
    ("jobs", Some('j'), Some("N"), "Number of parallel jobs"),
    ("keep-going", None, None, "Build on after an error"),
    ("timings", None, None, "Write a report of build times"),
    ("future-incompat-report", None, None, "Report future errors"),
    ("locked", None, None, "Do not change Cargo.lock"),
    ("offline", None, None, "Do not use the network"),
    ("frozen", None, None, "Both --locked and --offline"),
    ("quiet", Some('q'), None, "Do not print cargo's progress"),
    ("verbose", Some('v'), None, "Print more; -vv for most"),
    ("color", None, Some("WHEN"), "auto, always or never"),
    ("message-format", None, Some("FMT"), "Format of errors"),
    ("config", None, Some("KEY=VALUE"), "Override a setting"),
    ("Z", Some('Z'), Some("FLAG"), "Unstable flag of cargo"),
];

/// Each use of an option, with its value if it takes one.
pub struct CargoArgs(Vec<(&'static str, Option<OsString>)>);

impl CargoArgs {
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(option, _)| *option == name)
    }

    /// Fails if one of these options was given.
    pub fn reject(&self, names: &[&str], advice: &str) -> Result<()> {
        match names.iter().find(|name| self.has(name)) {
            Some(name) => bail!("this command does not take --{name}: {advice}"),
            None => Ok(()),
        }
    }

    pub fn is_offline(&self) -> bool {
        self.has("offline") || self.has("frozen")
    }

    pub fn values(&self, name: &str) -> impl Iterator<Item = &OsStr> {
        let uses = self.0.iter().filter(move |(option, _)| *option == name);
        uses.filter_map(|(_, value)| value.as_deref())
    }

    /// The arguments for cargo that repeat these options.
    pub fn select(&self, names: &[&str]) -> Vec<OsString> {
        self.words(|name| names.contains(&name))
    }

    /// The arguments for cargo that repeat all other options.
    pub fn except(&self, names: &[&str]) -> Vec<OsString> {
        self.words(|name| !names.contains(&name))
    }

    fn words(&self, wanted: impl Fn(&str) -> bool) -> Vec<OsString> {
        let mut words = Vec::new();
        for (name, value) in self.0.iter().filter(|(name, _)| wanted(name)) {
            let dashes = if name.len() == 1 { "-" } else { "--" };
            words.push(format!("{dashes}{name}").into());
            words.extend(value.clone());
        }
        words
    }
}

/// For `Command::mut_args`: leaves these options out of the help.
pub fn hide(names: &'static [&str]) -> impl Fn(Arg) -> Arg {
    |arg| {
        let is_hidden = names.contains(&arg.get_id().as_str());
        arg.hide(is_hidden)
    }
}

impl clap::Args for CargoArgs {
    fn augment_args(command: Command) -> Command {
        command.args(OPTIONS.iter().map(|&(name, short, value, help)| {
            let arg = Arg::new(name).long((name.len() > 1).then_some(name));
            let arg = arg.short(short).help(help).help_heading("Cargo's options");
            match value {
                Some(value) => (arg.value_name(value).action(ArgAction::Append))
                    .value_parser(value_parser!(OsString))
                    .allow_negative_numbers(true),
                None => arg.action(ArgAction::Count),
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for CargoArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut uses = Vec::new();
        for &(name, _, value, _) in OPTIONS {
            if value.is_some() {
                let values = matches.get_many::<OsString>(name).into_iter().flatten();
                uses.extend(values.map(|value| (name, Some(value.clone()))));
            } else {
                uses.extend((0..matches.get_count(name)).map(|_| (name, None)));
            }
        }
        Ok(Self(uses))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
