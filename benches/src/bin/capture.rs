//! What it costs to look inside a running program: a span under `capture` beside one under a stream, the
//! listener while nobody asks, and `top` at a million spans a second.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use ringtrace::Stream;
use ringtrace_benches::command::{build_command, measure};
use ringtrace_benches::{os_clock, paced, quantile};

const ROUNDS: usize = 15;
const BURSTS: usize = 40;
const SPANS: u32 = 10_000;

fn cpu_seconds() -> f64 {
    os_clock(libc::CLOCK_PROCESS_CPUTIME_ID).as_secs_f64()
}

/// The nanoseconds of a span, in each burst.
fn bursts() -> Vec<f64> {
    let burst = |_| {
        sleep(Duration::from_millis(5));
        let began = Instant::now();
        (0..SPANS).for_each(|_| drop(ringtrace::span("span")));
        began.elapsed().as_secs_f64() * 1e9 / f64::from(SPANS)
    };
    (0..BURSTS).map(burst).collect()
}

/// Runs `work` while the command captures this process.
fn captured<T>(program: &Path, output: &Path, work: impl FnOnce() -> T) -> io::Result<T> {
    let mut command = Command::new(program);
    command
        .args(["capture", &std::process::id().to_string(), "-o"])
        .arg(output);
    let mut child: Child = command.stderr(Stdio::piped()).spawn()?;
    let mut said = BufReader::new(child.stderr.take().expect("a pipe")).lines();
    assert!(said.next().expect("a line")?.contains("recording"));
    let result = work();
    // SAFETY: the process is our child, and has not been waited for.
    unsafe { libc::kill(child.id().cast_signed(), libc::SIGTERM) };
    let said = said.collect::<io::Result<String>>()?;
    assert!(
        child.wait()?.success() && !said.contains("dropped"),
        "{said}"
    );
    while ringtrace::is_enabled() {
        sleep(Duration::from_millis(1));
    }
    Ok(result)
}

fn span_costs(program: &Path, output: &Path) -> io::Result<()> {
    let (mut streamed, mut under_capture) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        Stream::builder(output).start()?;
        streamed.extend(bursts());
        ringtrace::stop_streaming()?;
        under_capture.extend(captured(program, output, bursts)?);
    }
    println!("| ns a span | Stream | Capture | Ratio |\n|---|--:|--:|--:|");
    for (name, share) in [("Best burst", 0.0), ("Median", 0.5)] {
        let [stream, capture] = [&streamed, &under_capture].map(|it| quantile(it.clone(), share));
        println!(
            "| {name} | {stream:.1} | {capture:.1} | {:.2} |",
            capture / stream
        );
    }
    Ok(())
}

/// Records a million spans a second under 50 names, while `top` watches `target` for that many `seconds`.
fn watch(program: &Path, target: &str, seconds: u32) -> io::Result<()> {
    let names = Vec::from_iter((0..50).map(|n| &*format!("function_{n}").leak()));
    let screens = tempfile::NamedTempFile::new()?;
    let mut top = Command::new("sh");
    top.args(["-c", r#"exec "$0" top "$1" -n "$2" > "$3""#])
        .arg(program);
    top.args([target, &seconds.to_string()]).arg(screens.path());
    let (top, before) = (std::thread::spawn(move || measure(&mut top)), cpu_seconds());
    let length = Duration::from_secs(u64::from(seconds) + 1);
    paced(1000, length, || {
        names
            .iter()
            .cycle()
            .take(1000)
            .for_each(|name| drop(ringtrace::span(name)))
    });
    let own = (cpu_seconds() - before) / length.as_secs_f64() * 100.0;
    let cost = top.join().expect("no panic")?;
    let (cpu, mib) = (
        cost.cpu / cost.wall * 100.0,
        cost.memory as f64 / f64::from(1 << 20),
    );
    let screens = std::fs::read_to_string(screens.path())?;
    let heading = screens
        .lines()
        .rfind(|line| line.contains("spans/s"))
        .expect("a table");
    println!(
        "{seconds} s: {mib:.1} MiB and {cpu:.0}% of a core; the program took {own:.0}%. {heading}"
    );
    Ok(())
}

fn main() -> io::Result<()> {
    let (program, folder) = (build_command(), tempfile::tempdir()?);
    ringtrace::listen()?;
    sleep(Duration::from_millis(100));
    let before = cpu_seconds();
    sleep(Duration::from_secs(5));
    println!(
        "Listening for 5 s: {:.0} µs of CPU time\n",
        (cpu_seconds() - before) * 1e6
    );
    span_costs(&program, &folder.path().join("trace.json"))?;
    println!();
    for seconds in [6, 60] {
        watch(&program, &std::process::id().to_string(), seconds)?;
    }
    for name in ["live.json", "live.pftrace"] {
        let path = folder.path().join(name);
        Stream::builder(&path).start()?;
        watch(&program, &path.to_string_lossy(), 10)?;
        ringtrace::stop_streaming()?;
    }
    Ok(())
}
