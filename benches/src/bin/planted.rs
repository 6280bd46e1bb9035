//! `ringtrace profile` on the programs of `tests/truth/planted.rs`, which measure their own truth: how far off it is under
//! each sampler, alone and beside four busy threads, and what it costs. It needs Linux, and root for the first sampler.
//!
//! `planted [CASE...]`

#[cfg(not(target_os = "linux"))]
fn main() {}

#[cfg(target_os = "linux")]
fn main() -> std::io::Result<()> {
    linux::main()
}

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::BTreeMap;
    use std::io;
    use std::path::Path;
    use std::process::Command;
    use std::sync::atomic::{AtomicBool, Ordering};

    use ringtrace_benches::command::{ROOT, build_command, measure, stdout_of};
    use ringtrace_benches::confine;
    use serde_json::Value;

    const CASES: [&str; 7] = [
        "plain",
        "bursts",
        "short_threads",
        "many_threads",
        "large_stacks",
        "hidden_callers",
        "waiters",
    ];
    const SAMPLERS: [&str; 3] = ["perf events", "in user code", "timers"];
    const RUNS: u32 = 3;

    pub fn main() -> io::Result<()> {
        let (ringtrace, folder) = (build_command(), tempfile::tempdir()?);
        let program = folder.path().join("planted");
        let mut rustc = Command::new("rustc");
        rustc.arg(Path::new(ROOT).join("tests/truth/planted.rs"));
        stdout_of(
            rustc
                .args(["--edition=2024", "-O", "-Cdebuginfo=1", "-o"])
                .arg(&program),
        )?;
        let chosen = Vec::from_iter(std::env::args().skip(1));

        println!(
            "Each cell: CPU time over that of the program alone, the largest error in points, and the share not sampled."
        );
        println!("| Case | Busy threads | {} |", SAMPLERS.join(" | "));
        for case in CASES
            .iter()
            .filter(|it| chosen.is_empty() || chosen.contains(&it.to_string()))
        {
            for busy in [0, 4] {
                let is_over = AtomicBool::new(false);
                let cells = std::thread::scope(|scope| {
                    for _ in 0..busy {
                        scope.spawn(|| {
                            while !is_over.load(Ordering::Relaxed) {
                                std::hint::black_box(())
                            }
                        });
                    }
                    let cells = SAMPLERS.map(|sampler| cell(&ringtrace, &program, case, sampler));
                    is_over.store(true, Ordering::Relaxed);
                    cells.into_iter().collect::<io::Result<Vec<_>>>()
                })?;
                println!("| {case} | {busy} | {} |", cells.join(" | "));
            }
        }
        Ok(())
    }

    fn cell(ringtrace: &Path, program: &Path, case: &str, sampler: &str) -> io::Result<String> {
        let alone = measure(Command::new(program).arg(case))?.cpu * 1e9;
        let (saved, mut profile) = (program.with_extension("pprof"), Command::new(ringtrace));
        profile
            .args(["profile", "--runs", &RUNS.to_string(), "--save"])
            .arg(&saved);
        profile.arg("--program").args([program, case.as_ref()]);
        match sampler {
            "in user code" => _ = confine::unprivileged(&mut profile),
            "timers" => _ = confine::deny(&mut profile, &[libc::SYS_perf_event_open]),
            _ => {}
        }
        let (printed, mut truth) = (stdout_of(&mut profile)?, BTreeMap::new());
        for line in printed.lines() {
            let (what, nanos) = line.rsplit_once(' ').expect("a figure");
            *truth.entry(what).or_insert(0.0) +=
                nanos.parse::<f64>().expect("a number") / f64::from(RUNS);
        }

        let report = stdout_of(
            Command::new(ringtrace)
                .args(["report", "--json"])
                .arg(saved),
        )?;
        let report: Value = serde_json::from_str(&report)?;
        let figure = |name: &str, key: &str| -> f64 {
            let rows = report["functions"].as_array().into_iter().flatten();
            rows.filter(|row| row["name"] == name)
                .filter_map(|row| row[key].as_f64())
                .sum()
        };
        let [cpu, overhead] =
            ["cpu_ns", "sampler_ns"].map(|key| report[key].as_f64().unwrap_or(0.0));
        let error = |(what, expected): (&str, f64)| {
            let (kind, name) = what.split_once(' ').expect("a kind and a name");
            // A wait's error is a share of that wait.
            let whole = if kind == "wait" {
                expected
            } else {
                cpu - overhead
            };
            100.0 * (figure(name, &format!("{kind}_ns")) - expected).abs() / whole
        };
        let worst = truth.into_iter().map(error).fold(0.0, f64::max);
        let missing = 100.0 * figure("[not sampled]", "total_ns").abs() / cpu;
        Ok(format!("{:.2}×, {worst:.1}, {missing:.0}%", cpu / alone))
    }
}
