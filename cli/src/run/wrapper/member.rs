//! Compiles one crate of the workspace: with timers or counters if it can, with fewer if it must, or unchanged.

use std::io::Write;
use std::mem::take;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::{ExitCode, Output};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail};

use super::counts::{Counts, CountsByCrate};
use super::invocation::Invocation;
use super::mirror::Mirror;
use super::{dep_info, diagnostics};
use crate::run::config::{CONFIG_VARIABLE, NEEDS_TIMERS_VARIABLE, Runtime, WrapperConfig};
use crate::run::launch;
use crate::run::rewrite::{self, Skip};
use crate::terminal::say;

/// After each failure timers are taken out: of the bodies with errors, and at last of their files.
const ATTEMPTS: usize = 5;

pub fn compile(
    unit: &Invocation,
    config: &WrapperConfig,
    runtime: Option<&Runtime>,
) -> Result<ExitCode> {
    let folder = config.mirrors.join(unit.id());
    let mut totals = CountsByCrate::of_dependencies(unit);
    let (checked, dependencies) = check(unit, &folder, totals.timed() > 0)?;
    let Some(mut dependencies) = dependencies else {
        diagnostics::forward(&checked.stderr, |m| !diagnostics::is_artifact(m));
        return Ok(ExitCode::FAILURE);
    };

    let mut counts = Counts::default();
    let instrumented = catch_unwind(AssertUnwindSafe(|| {
        let paths = dep_info::files(&dependencies);
        let mut mirror = Mirror::read(unit, paths, &folder, config)?;
        let must_stay_no_std = config.has_no_std_program && mirror.may_be_no_std();
        let Some(runtime) = runtime.filter(|_| unit.is_part_of_program() && !must_stay_no_std)
        else {
            counts = mirror.counts(Some(Skip::NoRuntime));
            return Ok(None);
        };
        counts = mirror.counts(Some(Skip::DidNotCompile));
        let shared_names = totals.shared_names(&mirror.counts(None));
        let output = instrument(
            &mut mirror,
            runtime,
            &shared_names,
            &folder.join("errors.txt"),
        )?;
        counts = mirror.counts(None);
        Ok(Some(output))
    }))
    .unwrap_or_else(|_| Err(anyhow!("its source could not be rewritten")));

    let has_runtime = matches!(instrumented, Ok(Some(_)));
    let (output, problem) = match instrumented {
        Ok(Some(output)) => {
            diagnostics::forward(&checked.stderr, diagnostics::is_warning);
            (output, None)
        }
        unchanged => (run(unit)?, unchanged.err()),
    };
    counts.package = unit.package();
    totals.add(unit, counts);
    // Only the program's own crate starts the profiler, so without it no library is timed either.
    let is_untimed = unit.is_program() && (!has_runtime || totals.timed() == 0);
    if output.status.success() {
        totals.save(unit)?;
        dependencies += &dep_info::variable(CONFIG_VARIABLE);
        if is_untimed {
            // `build` accepts this program, and a later `run` must not find it fresh.
            dependencies += &dep_info::variable(NEEDS_TIMERS_VARIABLE);
        }
        let path = unit.output("d");
        fs::write(&path, dependencies)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let _ = std::io::stdout().write_all(&output.stdout);
    diagnostics::forward(&output.stderr, |_| true);
    if !output.status.success() {
        return Ok(ExitCode::FAILURE);
    }

    let name = env::var("CARGO_BIN_NAME").unwrap_or_else(|_| unit.crate_name().into());
    if let Some(problem) = &problem {
        say(&format!(
            "{name} is compiled unchanged, without {}: {problem:#}",
            config.probe.noun()
        ));
    }
    if unit.is_program() {
        totals.report(&name, config);
    }
    if is_untimed && unit.is_about_to_run() {
        let cause = match problem {
            Some(_) => "does not compile with timers",
            None if !has_runtime => "cannot link the timers, which need std",
            None if totals.skipped().is_empty() => "has no function in its source text",
            None => "has only functions that are skipped",
        };
        bail!("nothing would be timed: {name} {cause}");
    }
    Ok(ExitCode::SUCCESS)
}

/// Compiles a member as it is. Like any member, it is built again when the config changes.
pub fn compile_unchanged(unit: &Invocation) -> Result<ExitCode> {
    let status = unit.command()?.status().context("cannot start rustc")?;
    if status.success() {
        let path = unit.output("d");
        let file = fs::OpenOptions::new().append(true).open(&path);
        file.and_then(|mut file| file.write_all(dep_info::variable(CONFIG_VARIABLE).as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(launch::exit_code(status))
}

fn run(unit: &Invocation) -> Result<Output> {
    let mut output = unit.command()?.output().context("cannot start rustc")?;
    if output.status.code().is_none() {
        writeln!(
            output.stderr,
            "ringtrace: rustc ended with {}",
            output.status
        )?;
    }
    Ok(output)
}

/// Checks the real sources. Unless the user has errors to fix, also returns their dep-info.
fn check(unit: &Invocation, folder: &Path, links_timers: bool) -> Result<(Output, Option<String>)> {
    let mut check = unit.clone();
    let folder = folder.join("check");
    check.set("--emit", "dep-info,metadata");
    check.set("--out-dir", folder.display().to_string());
    if unit.codegen("incremental").is_some() {
        check.add("-C", format!("incremental={}", folder.display()));
    }
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let output = run(&check)?;
    if !output.status.success() {
        let is_no_std = fs::read_to_string(unit.input()).is_ok_and(|t| rewrite::may_be_no_std(&t));
        if !links_timers || !diagnostics::may_come_from_timers(&output.stderr, is_no_std) {
            return Ok((output, None));
        }
    }
    let path = check.output("d");
    let text = fs::read_to_string(&path);
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    Ok((output, Some(text)))
}

/// Compiles the mirror. The errors that timers cause on the way go to `log`.
fn instrument(
    mirror: &mut Mirror,
    runtime: &Runtime,
    shared_names: &[String],
    log: &Path,
) -> Result<Output> {
    let _ = fs::remove_file(log);
    let (mut attempt, mut errors) = (1, String::new());
    loop {
        let mut unit = mirror.write(shared_names)?;
        unit.add_runtime(runtime);
        // The check has given the warnings, at their true columns.
        unit.set("--cap-lints", "allow");
        let output = run(&unit)?;
        if output.status.success() {
            return Ok(output);
        }
        errors.extend(diagnostics::error_lines(&output.stderr));
        let _ = fs::write(log, &errors);
        let error = diagnostics::first_error(&output.stderr);
        let error = error.unwrap_or_else(|| output.status.to_string());
        if error.contains("global allocator") && take(&mut mirror.adds_allocator)
            || take(&mut mirror.hides_malloc)
        {
            continue;
        }
        let places = diagnostics::error_places(&output.stderr);
        attempt += 1;
        let removed = mirror.remove_timers(&places, attempt >= ATTEMPTS)
            || mirror.remove_timers(&places, true);
        if attempt > ATTEMPTS || !removed || mirror.counts(None).timed == 0 {
            bail!("with them, rustc fails: {error}");
        }
    }
}
