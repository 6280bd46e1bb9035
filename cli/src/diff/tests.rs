//! Comparisons of recordings whose differences are known.

use super::*;
use crate::profile::fold::{Folded, Frames};
use crate::profile::tests::example;
use crate::profile::{Allocations, Function, Recording, Sampler, Stack};

fn compare<T>(old: &Recording, new: &Recording, with: impl Fn(&Comparison) -> T) -> T {
    let side = |name: &str, recording| {
        Side::of_profile(name.to_owned(), &Folded::new(recording, Frames::Crates))
    };
    with(&Comparison::new(&side("a", old), &side("b", new), None))
}

fn check(old: &Recording, new: &Recording, limit: &str) -> anyhow::Result<Vec<String>> {
    compare(old, new, |it| limit.parse::<Limit>().unwrap().check(it))
}

fn set_samples(stack: &mut Stack, samples: u64) {
    (stack.samples, stack.cpu_nanos) = (samples, samples * 1_000_000);
}

/// `parse` has moved and does more, `visit` does less, and `tiny` has another name.
fn changed() -> Recording {
    let mut new = example();
    new.functions[1].line = 77;
    new.functions[1].calls = Some(77);
    new.functions[7].name = "app::small".to_owned();
    for (stack, samples) in [(0, 800), (2, 50), (3, 160)] {
        set_samples(&mut new.stacks[stack], samples);
    }
    new
}

#[test]
fn the_table_puts_real_differences_first_and_marks_noise() {
    let expected = "\
old self  new self       +/-     +/-%  calls    +/-  allocs  +/-  bytes  +/-  function
   1.00s     1.21s   ~+210ms  ~+21.0%   9083     +7      12    0   4096    0  [whole run]
   500ms     900ms    +400ms   +80.0%     77     +7      12    0   4096    0  app::parse
   250ms    50.0ms    -200ms   -80.0%      -      -       -    -      -    -  serde::de::visit
     0ns       0ns         0        -   9000  +9000       0    0      0    0  app::small [new]
     0ns       0ns         0        -      0  -9000       0    0      0    0  app::tiny [gone]
   150ms     160ms  ~+10.0ms   ~+6.7%      5      0       0    0      0    0  <serde::Text as serde::Parse>::parse

old: a, only one run of app --input 'a b.txt'
new: b, only one run of app --input 'a b.txt'
3 functions with no difference
~ marks noise: a difference within the sampling error and 25%, since there is only one run of each; `profile --runs 5` measures the spread
a: 3 stacks were cut
b: 3 stacks were cut
";
    assert_eq!(
        compare(&example(), &changed(), |it| table::text(it, None)),
        expected
    );
}

#[test]
fn a_limit_names_what_grew_past_it() {
    let failures = |limit| check(&example(), &changed(), limit).unwrap();
    assert_eq!(
        failures("calls=1%"),
        ["app::parse: calls grew from 70 to 77 (+10.0%), above the limit of 1%"]
    );
    assert_eq!(
        failures("time=50%"),
        ["app::parse: time grew from 500ms to 900ms (+80.0%), above the limit of 50%"]
    );
    assert!(
        failures("time=1%")
            .iter()
            .all(|line| !line.starts_with("<serde"))
    );
    for limit in ["calls=10%", "allocations=0%", "bytes=0%", "time=80%"] {
        assert_eq!(failures(limit), [""; 0], "{limit}");
    }
}

#[test]
fn rows_of_one_path_are_summed() {
    let mut new = example();
    new.functions[7].calls = Some(4000);
    new.functions.push(Function {
        line: 50,
        calls: Some(5000),
        ..new.functions[7].clone()
    });
    assert_eq!(check(&example(), &new, "calls=0%").unwrap(), [""; 0]);
    assert_eq!(check(&new, &example(), "calls=0%").unwrap(), [""; 0]);
}

#[test]
fn a_new_function_counts_in_the_whole_run_and_a_first_allocation_fails() {
    let mut new = example();
    new.functions.push(Function {
        name: "app::extra".to_owned(),
        calls: Some(500),
        ..Function::default()
    });
    new.functions[7].allocations = Some(Allocations { count: 1, bytes: 8 });
    assert_eq!(
        check(&example(), &new, "calls=1%").unwrap(),
        [
            "[whole run]: calls grew from 9076 to 9576 (+5.5%), above the limit of 1%; most of all in app::extra [new]"
        ]
    );
    assert_eq!(check(&example(), &new, "calls=6%").unwrap(), [""; 0]);
    assert_eq!(
        check(&example(), &new, "allocations=50%").unwrap(),
        ["app::tiny: allocations grew from 0 to 1, above the limit of 50%"]
    );
}

#[test]
fn a_metric_that_either_file_lacks_is_an_error() {
    let mut bare = Recording::default();
    bare.run.sampler = Sampler::None;
    for limit in ["time=1%", "calls=1%", "allocations=1%", "bytes=1%"] {
        assert!(
            check(&bare, &example(), limit).is_err() && check(&example(), &bare, limit).is_err()
        );
    }
    compare(&bare, &example(), |it| table::text(it, None));
}

#[test]
fn sampling_hundreds_of_unchanged_functions_rarely_fails() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut sampled = || {
        let mut samples = [0; 300];
        for _ in 0..5000 {
            samples[(random.f64().powi(3) * 300.0) as usize] += 1;
        }
        let mut recording = Recording {
            run: example().run,
            ..Recording::default()
        };
        for (index, samples) in (0..).zip(samples) {
            recording.functions.push(Function {
                name: format!("f{index}"),
                ..Function::default()
            });
            let mut stack = Stack {
                frames: vec![index],
                ..Stack::default()
            };
            set_samples(&mut stack, samples);
            recording.stacks.push(stack);
        }
        recording
    };
    let alarms = (0..100).filter(|_| !check(&sampled(), &sampled(), "time=0%").unwrap().is_empty());
    assert!(alarms.count() <= 5);
}

#[test]
fn a_path_is_red_if_it_grew_and_blue_if_it_shrank() {
    let mut new = changed();
    set_samples(&mut new.stacks[0], 1200);
    let svg = compare(&example(), &new, |it| {
        it.new
            .call_tree
            .annotated_flame_graph(&flame::annotations(it))
    });
    let fill = |text: &str| {
        &svg.split_once(text)
            .expect(text)
            .1
            .split_once("fill=\"#")
            .unwrap()
            .1[..6]
    };
    assert!(fill("was 750ms: +600ms, +80.0%").starts_with("ff"));
    assert!(fill("was 250ms: -200ms, -80.0%").ends_with("ff"));
    assert_eq!(
        fill("was 150ms: +10.0ms, +6.7%, within the noise"),
        "e2dfd9"
    );
}

/// One function, with these seconds in its runs.
fn of_runs(seconds: &[f64]) -> Recording {
    let mut recording = example();
    recording.run.repeats = seconds.len() as u32 - 1;
    let stack = |(run, time): (u32, &f64)| Stack {
        frames: vec![1],
        run,
        samples: (time * 1e3) as u64,
        cpu_nanos: (time * 1e9) as u64 / seconds.len() as u64,
        ..Stack::default()
    };
    recording.stacks = (0..).zip(seconds).map(stack).collect();
    recording
}

#[test]
fn the_spread_between_runs_says_what_is_real() {
    let is_real = |old: &[f64], new: &[f64]| {
        !check(&of_runs(old), &of_runs(new), "time=0%")
            .unwrap()
            .is_empty()
    };
    assert!(!is_real(&[10.0], &[12.0]) && is_real(&[10.0], &[14.0]));
    assert!(is_real(&[10.0, 10.05, 9.95], &[11.0, 11.05, 10.95]));
    assert!(!is_real(&[10.0, 11.0, 9.0], &[12.0, 11.0, 13.0]));
    assert!(is_real(&[10.0, 11.0, 9.0], &[20.0]));
}
