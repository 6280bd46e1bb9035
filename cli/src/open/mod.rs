//! `ringtrace open`, and the `--open` of other commands: shows a trace in Perfetto's UI, or a flame graph.
//!
//! The browser gets `page.html` from the `server`. That page embeds or opens the UI, fetches the trace, and hands it over
//! with `postMessage`. So the UI's own site never connects to this machine, and gets nothing of the trace.

mod server;

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use ringtrace_writer::Format;

use self::server::{Body, Server};
use crate::profile::{View, pprof};
use crate::terminal::{self, counted, say};
use ringtrace_trace::spool::temp_file_failure;

/// Show traces in Perfetto's UI in the browser, or a saved profile as its flame graph
#[derive(clap::Args)]
#[command(after_help = "\
Several files are merged, and a cut one is closed. Without a display, it prints the address.

Examples:
  ringtrace open trace.json
  ringtrace open trace.0*.json.gz
  ringtrace open run.pprof")]
pub struct Args {
    /// The traces, or one saved profile; - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    ui: Ui,
}

#[derive(clap::Args)]
struct Ui {
    /// Another copy of Perfetto's UI
    #[arg(long = "ui", value_name = "URL", default_value = "https://ui.perfetto.dev", value_parser = web_address)]
    address: String,
}

fn web_address(text: &str) -> Result<String, &'static str> {
    let rest = ["http://", "https://"]
        .into_iter()
        .find_map(|scheme| text.strip_prefix(scheme));
    let is_valid = rest.is_some_and(|rest| !rest.is_empty());
    is_valid
        .then(|| text.to_owned())
        .ok_or("it must begin with http:// or https://")
}

/// The options of a command that can show what it has made.
#[derive(clap::Args)]
pub struct Viewer {
    /// Then show it in the browser
    #[arg(long)]
    pub open: bool,
    #[command(flatten)]
    ui: Ui,
}

impl Viewer {
    pub fn show_if_asked(&self, trace: &Path) -> Result<()> {
        match self.open {
            true => show_traces(&[trace.to_owned()], &self.ui, say),
            false => Ok(()),
        }
    }
}

pub fn run(args: &Args) -> Result<()> {
    let print = |address: &str| drop(terminal::print(&format!("{address}\n")));
    match args.files.iter().find(|file| pprof::is_profile(file)) {
        Some(file) => {
            ensure!(
                args.files.len() == 1,
                "{} is a profile, which is shown alone",
                ringtrace_trace::Input::name_of(file)
            );
            serve_flame(View::default().flame_graph(&pprof::load(file)?)?, print)
        }
        None => show_traces(&args.files, &args.ui, print),
    }
}

pub fn show_flame(svg: String) -> Result<()> {
    serve_flame(svg, say)
}

fn serve_flame(svg: String, print: fn(&str)) -> Result<()> {
    show(vec![("", "image/svg+xml", Body::Text(svg))], print)
}

/// The UI has 2 GiB of memory in some browsers. Both limits are about 12 million spans.
fn check_size(bytes: u64, format: Format, files: &[PathBuf]) -> Result<()> {
    let limit = if format == Format::Json {
        1 << 30
    } else {
        256 << 20
    };
    let (first, input) = match files {
        [file] => (String::new(), file.display().to_string()),
        _ => (
            "`ringtrace merge FILE... -o all.pftrace`, then ".into(),
            "all.pftrace".into(),
        ),
    };
    ensure!(
        bytes <= limit,
        "the trace has {}, and Perfetto's UI takes about {}; cut it with {first}\
        `ringtrace convert {input} --from 0s --to 5s -o part.pftrace`, or with --min-duration 100us for those times",
        HumanBytes(bytes),
        HumanBytes(limit)
    );
    Ok(())
}

fn show_traces(files: &[PathBuf], ui: &Ui, print: fn(&str)) -> Result<()> {
    let (format, name) = match files.iter().all(|file| Format::of(file) == Format::Pftrace) {
        true => (Format::Pftrace, "trace.pftrace"),
        false => (Format::Json, "trace.json"),
    };
    let sizes = files
        .iter()
        .filter_map(|file| Some(file.metadata().ok()?.len()));
    check_size(sizes.sum(), format, files)?;

    let folder = tempfile::tempdir().with_context(temp_file_failure)?;
    crate::output::merge(files, &folder.path().join(name))?;
    let trace = File::open(folder.path().join(name))?;
    drop(folder);
    // Compressed files show their size only now.
    check_size(trace.metadata()?.len(), format, files)?;

    let title = match files {
        [file] => file.display().to_string(),
        _ => counted(files.len() as u64, "file"),
    };
    let settings = serde_json::json!({ "ui": ui.address, "title": title, "fileName": name });
    // So that no text of the user's can end the script.
    let page = include_str!("page.html")
        .replace("SETTINGS", &settings.to_string().replace('<', "\\u003c"));
    let page = ("", "text/html; charset=utf-8", Body::Text(page));
    show(
        vec![
            page,
            ("trace", "application/octet-stream", Body::File(trace)),
        ],
        print,
    )
}

/// Serves the files until the last has been fetched, and points a browser at the first.
fn show(files: Vec<server::Served>, print: fn(&str)) -> Result<()> {
    let server = Server::new(files).context("cannot listen on the loopback interface")?;
    let has = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let has_display = !cfg!(unix)
        || cfg!(target_os = "macos")
        || has("DISPLAY").or(has("WAYLAND_DISPLAY")).is_some();
    let is_opened = match has("BROWSER") {
        Some(browser) => open::with_detached(&server.address, browser.to_string_lossy()).is_ok(),
        None => has_display && open::that_detached(&server.address).is_ok(),
    };
    say(match is_opened {
        true => "opening this address in the browser; it is served until it has loaded",
        false => "open this address in a browser on this machine; it is served until it has loaded",
    });
    print(&server.address);
    server.run()
}
