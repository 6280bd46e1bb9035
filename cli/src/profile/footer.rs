//! The lines under a sampled profile's table: how it was measured, and how far to trust it.

use ringtrace::__private::{format_nanos, share};

use super::data::Sampler;
use super::fold::Folded;
use crate::terminal::counted;

/// With fewer samples the margin of error is about 5 percentage points or more.
const ENOUGH_SAMPLES: u64 = 400;

pub fn lines(profile: &Folded) -> Vec<String> {
    let run = profile.run;
    let cpu = profile.cpu_nanos().saturating_add(run.counter_nanos);
    let mut times = format!(
        "{} CPU time, {} wall time",
        format_nanos(cpu),
        format_nanos(run.wall_nanos)
    );
    if let wait @ 1.. = profile.wait_nanos() {
        times += &format!(", {} of waiting over all threads", format_nanos(wait));
    }
    let mut lines = vec![times];
    if let Some(margin) = margin_of_error(profile) {
        lines.push(format!(
            "{} at {:.0} Hz; a self% is within ±{margin:.1} points (95% confidence)",
            counted(profile.samples(), "sample"),
            1e9 / run.period_nanos.max(1) as f64,
        ));
    }
    lines.push(sampler(run.sampler).to_owned());
    if !run.counts_calls {
        lines.push("calls were not counted".to_owned());
    } else if run.sampler != Sampler::None {
        lines.push(format!(
            "the call counters took {}, {} of the CPU time, which is in no row",
            format_nanos(run.counter_nanos),
            share(run.counter_nanos, cpu),
        ));
    }
    lines.extend(warnings(profile));
    lines
}

/// What limits the result.
pub fn warnings(profile: &Folded) -> Vec<String> {
    let samples = profile.samples();
    let is_short = samples < ENOUGH_SAMPLES && profile.run.sampler != Sampler::None;
    let short = is_short.then(|| {
        format!(
            "the run was too short to rank functions by time: it gave {}, and that takes {ENOUGH_SAMPLES}",
            counted(samples, "sample"),
        )
    });
    short
        .into_iter()
        .chain(profile.run.warnings.clone())
        .collect()
}

/// Half the 95% confidence interval of a share, in percentage points. It is widest for a share of one half.
pub fn margin_of_error(profile: &Folded) -> Option<f64> {
    let samples = profile.samples();
    (samples > 0).then(|| 1.96 * 50.0 / (samples as f64).sqrt())
}

fn sampler(sampler: Sampler) -> &'static str {
    match sampler {
        Sampler::PerfEvents => {
            "sampled with perf events; kernel time counts for the function that caused it"
        }
        Sampler::PerfEventsUserOnly => {
            "sampled with perf events, in user code only; all kernel time is in the row [kernel]"
        }
        Sampler::Timer => {
            "sampled with a timer, as perf events were denied; kernel time counts for the function that entered the kernel"
        }
        Sampler::None => {
            "not sampled, as perf events and ptrace were denied; no function has a time"
        }
    }
}
