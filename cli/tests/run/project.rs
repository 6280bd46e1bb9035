//! Small cargo projects to run the command in. They share one target folder, and so one runtime.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

pub struct Project {
    pub root: PathBuf,
    pub target: PathBuf,
}

pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// The space and the braces are there to be stumbled over.
pub fn scratch() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("run {tests}")
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        match from.is_dir() {
            true => copy(&from, &to),
            false => fs::write(to, fs::read(from).unwrap()).unwrap(),
        }
    }
}

impl Project {
    fn empty(name: &str) -> Self {
        let root = scratch().join(name);
        let _ = fs::remove_dir_all(&root);
        Self {
            root,
            target: scratch().join("target"),
        }
    }

    pub fn fixture(name: &str) -> Self {
        Self::fixture_in(name, name)
    }

    /// A copy with a target folder of its own, for a test that runs beside another with the same fixture.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub fn fixture_as(name: &str, folder: &str) -> Self {
        let mut project = Self::fixture_in(name, folder);
        project.target = project.root.join("target");
        project
    }

    fn fixture_in(name: &str, folder: &str) -> Self {
        let project = Self::empty(folder);
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/run/fixtures");
        copy(&fixtures.join(name), &project.root);
        project
    }

    /// One binary. `manifest` is added to its Cargo.toml.
    pub fn new(name: &str, manifest: &str, main: &str) -> Self {
        let project = Self::empty(name);
        let package = format!("[package]\nname = '{name}'\nedition = '2024'\n[workspace]\n");
        project.write("Cargo.toml", &(package + manifest));
        project.write("src/main.rs", main);
        project
    }

    pub fn write(&self, file: &str, text: &str) {
        let path = self.root.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.root.join(file)).unwrap()
    }

    /// `arguments` are separated by spaces.
    pub fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace());
        command.current_dir(&self.root);
        command.env("CARGO_TARGET_DIR", &self.target);
        command.envs([("RUST_BACKTRACE", "0"), ("CARGO_TERM_COLOR", "never")]);
        for name in ["PROFILE", "PROFILE_FILE", "FLAME_GRAPH", "RUSTFLAGS"] {
            command.env_remove(name);
        }
        command
    }

    pub fn ringtrace(&self, arguments: &str) -> Command {
        self.command(env!("CARGO_BIN_EXE_ringtrace"), arguments)
    }

    pub fn cargo(&self, arguments: &str) -> Command {
        self.command(env!("CARGO"), arguments)
    }
}

pub fn outcome(command: &mut Command, stdin: &str) -> Outcome {
    let pipes = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = pipes.stderr(Stdio::piped()).spawn().unwrap();
    let _ = child.stdin.take().unwrap().write_all(stdin.as_bytes());
    let output = child.wait_with_output().unwrap();
    Outcome {
        status: output.status,
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

#[track_caller]
pub fn success(command: &mut Command) -> Outcome {
    let outcome = outcome(command, "");
    assert!(outcome.status.success(), "{}", outcome.stderr);
    outcome
}

impl Outcome {
    /// The first five cells of the one row whose function begins with `function`, and is not a closure in it.
    #[track_caller]
    pub fn row(&self, function: &str) -> Option<Vec<&str>> {
        let function = format!("  {function}");
        let mut rows = self.stderr.lines().filter_map(|line| {
            let (cells, name) = line.split_at(line.replace('\\', "/").find(&function)?);
            let cells: Vec<_> = cells.split_whitespace().collect();
            let is_inner = name[function.len()..].starts_with("::{{closure}}");
            (cells.len() == 5 && cells[0].ends_with('%') && !is_inner).then_some(cells)
        });
        let row = rows.next();
        assert_eq!(rows.next(), None, "{}", self.stderr);
        row
    }

    #[track_caller]
    pub fn assert_calls(&self, expected: &[(&str, u64)]) {
        for &(function, calls) in expected {
            let found = self.row(function).map_or(0, |row| row[3].parse().unwrap());
            assert_eq!(found, calls, "{function} in\n{}", self.stderr);
        }
    }

    #[track_caller]
    pub fn assert_says(&self, text: &str) {
        assert!(self.stderr.contains(text), "{text} in\n{}", self.stderr);
    }

    /// Stderr without the command's own lines and the table.
    pub fn diagnostics(&self) -> Vec<&str> {
        let lines = self.stderr.lines().take_while(|l| !l.contains("self%"));
        lines.filter(|l| !l.starts_with("ringtrace: ")).collect()
    }
}
