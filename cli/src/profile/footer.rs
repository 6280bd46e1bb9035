//! The lines under a sampled profile's table: how it was measured, and how far to trust it.

use ringtrace::__private::{format_bytes, format_nanos, share};
use ringtrace_core::heap::Estimate;

use super::data::{Heap, Sampler};
use super::fold::{Folded, Frames};
use super::{Measure, memory};
use crate::terminal::many;

/// With fewer samples the margin of error is about 5 percentage points or more.
const ENOUGH_SAMPLES: u64 = 400;

/// Timers fire at the scheduler's ticks, which miss the switches of threads and can be in step with them.
const TICK_BIAS: &str = ", and up to 15 more in a thread that blocks every few milliseconds";

const COUNTED_TIMES: &str = "the times are those of a build with counters, in which a tight loop can be several times slower; --runs 1 adds an untouched run";

pub fn lines(profile: &Folded) -> Vec<String> {
    let mut lines = match &profile.run.heap {
        Some(heap) => of_heap(profile, heap),
        None => of_times(profile),
    };
    lines.extend(warnings(profile));
    lines
}

fn of_heap(profile: &Folded, heap: &Heap) -> Vec<String> {
    let sum = |measure: Measure| {
        let when = if measure == Measure::Peak {
            "peak"
        } else {
            "end"
        };
        format!("{} held at the {when}", measure.spell(profile.sum(measure)))
    };
    let mut lines = vec![Vec::from_iter(profile.main_measures().map(sum)).join(", ")];
    lines.extend(
        (profile.run.repeats > 0)
            .then(|| format!("figures are the mean of {} runs", profile.run.runs())),
    );
    let unseen = format_bytes(Estimate::default().margin(heap.period));
    lines.push(format!("estimated from samples: ± has 95% confidence, and up to {unseen} of one owner may have gone unseen"));
    lines.extend(heap.notes.clone());
    lines
}

fn of_times(profile: &Folded) -> Vec<String> {
    let run = profile.run;
    let cpu = profile.cpu_nanos().saturating_add(run.overhead_nanos());
    let mut times = format!(
        "{} CPU time, {} wall time",
        format_nanos(cpu),
        format_nanos(run.wall_nanos)
    );
    if let wait @ 1.. = profile.wait_nanos() {
        times += &format!(", {} of waiting over all threads", format_nanos(wait));
    }
    let mut lines = vec![times];
    if run.repeats > 0 {
        let mut times = vec![0; run.runs() as usize];
        profile
            .stacks
            .iter()
            .for_each(|it| times[it.run as usize] += it.cpu_nanos);
        let [least, most] = [times.iter().min(), times.iter().max()]
            .map(|it| format_nanos(it.map_or(0, |it| it.saturating_mul(run.runs()))));
        lines.push(format!(
            "times are the mean of {} runs, whose CPU time was from {least} to {most}",
            run.runs()
        ));
    }
    lines.extend(memory_costs(profile));
    if let Some(margin) = margin_of_error(profile) {
        let has_timers = run.sampler == Sampler::Timer || run.handover.is_some();
        let bias = if has_timers { TICK_BIAS } else { "" };
        lines.push(format!(
            "{} at {:.0} Hz; a self% is within ±{margin:.1} points (95% confidence){bias}",
            many(profile.samples(), "sample"),
            1e9 / run.period_nanos.max(1) as f64,
        ));
    }
    lines.push(sampler(run.sampler).to_owned());
    lines.extend(run.handover.clone());
    if run.sampler_nanos > cpu / 1000 {
        let (time, share) = (
            format_nanos(run.sampler_nanos),
            share(run.sampler_nanos, cpu),
        );
        lines.push(format!(
            "starting the threads' timers took {time}, {share} of the CPU time, which is in no row"
        ));
    }
    if run.is_counted_apart {
        lines.push("counts are from a run of their own, and times from the untouched build".into());
    } else if !run.counts_calls {
        let advice = if run.sampler == Sampler::Foreign {
            ""
        } else {
            "; --counts does that"
        };
        lines.push(format!("calls were not counted{advice}"));
    } else if run.sampler != Sampler::None {
        lines.push(format!(
            "the call counters took {}, {} of the CPU time, which is in no row",
            format_nanos(run.counter_nanos),
            share(run.counter_nanos, cpu),
        ));
        lines.push(COUNTED_TIMES.to_owned());
    }
    lines
}

/// What allocating, freeing, copying and dropping cost, where they are folded and take a hundredth of the time or more.
fn memory_costs(profile: &Folded) -> Option<String> {
    matches!(profile.frames, Frames::Crates | Frames::Workspace).then_some(())?;
    let (unfolded, whole) = (
        Folded::new(profile.recording, Frames::Memory),
        profile.cpu_nanos(),
    );
    let cost = |(name, _): (&str, _)| {
        let row = unfolded
            .rows
            .iter()
            .find(|it| it.name == name && it.total[Measure::Cpu].value > whole / 100)?;
        let with = if name == "[drop]" {
            " with what it frees"
        } else {
            ""
        };
        Some(format!(
            "{} {}{with}",
            name.trim_matches(['[', ']']),
            share(row.total[Measure::Cpu].value, whole)
        ))
    };
    let costs = Vec::from_iter(memory::KINDS.into_iter().filter_map(cost)).join(", ");
    (!costs.is_empty())
        .then(|| format!("within these rows: {costs}; --frames memory sets them apart"))
}

/// What limits the result.
pub fn warnings(profile: &Folded) -> Vec<String> {
    let samples = profile.samples();
    let is_short = samples < ENOUGH_SAMPLES && profile.run.sampler != Sampler::None;
    let short = is_short.then(|| {
        format!(
            "the run was too short to rank functions by time: it gave {}, and that takes {ENOUGH_SAMPLES}",
            many(samples, "sample"),
        )
    });
    short
        .into_iter()
        .chain(profile.run.warnings.clone())
        .collect()
}

/// Half the 95% confidence interval of a share, in percentage points. It is widest for a share of one half.
pub fn margin_of_error(profile: &Folded) -> Option<f64> {
    let (samples, run) = (profile.samples() as f64, profile.run);
    // Samples of unequal weights are worth fewer of equal ones, which the period is of.
    let sampled = profile
        .stacks
        .iter()
        .filter(|it| it.samples > 0)
        .map(|it| it.cpu_nanos as f64);
    let equal = sampled.sum::<f64>() * run.runs() as f64 / run.period_nanos as f64;
    (samples > 0.0).then(|| 1.96 * 50.0 / samples.min(equal).max(1.0).sqrt())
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
            "sampled with a timer on each thread's CPU time, as perf events were denied; kernel time counts for the function that entered the kernel"
        }
        Sampler::Foreign => "sampled by another profiler, which does not measure waiting",
        Sampler::None => {
            "not sampled, as perf events and ptrace were denied; no function has a time"
        }
    }
}
