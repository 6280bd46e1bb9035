//! `diff` on traces, and its exit statuses. `src/diff/tests.rs` has the arithmetic for profiles.

use crate::profiles;
use crate::support::*;

fn folder() -> Folder {
    let folder = profiles::folder();
    let run = |slow, steady, last| {
        vec![
            span("slow", 0.0, slow),
            span("steady", 1000.0, steady),
            span(last, 2000.0, 100.0),
        ]
    };
    folder.save("old", &run(200.0, 500.0, "before"));
    let mut new = run(400.0, 510.0, "after\x1b");
    new.push(span("slow", 3000.0, 100.0));
    folder.save("new", &new);
    folder.save("lossy", &[span("slow", 0.0, 1.0), dropped(2.0, 3)]);
    folder
}

#[test]
fn two_traces_are_compared_by_name() {
    let folder = folder();
    let expected = "\
old self  new self       +/-     +/-%  calls  +/-  function
   800µs    1.11ms    +310µs   +38.8%      4   +1  [whole run]
   200µs     500µs    +300µs  +150.0%      2   +1  slow
     0ns     100µs    +100µs        -      1   +1  after\\u{1b} [new]
   100µs       0ns    -100µs  -100.0%      0   -1  before [gone]
   500µs     510µs  ~+10.0µs   ~+2.0%      1    0  steady

old: old
new: new
~ marks noise: a difference within 5% of the span's time, or 1% of the time in all spans
";
    assert_eq!(folder.succeed("diff old new --flame").stdout, expected);
    assert_has(&folder.text("flame.svg"), "was 200µs: +300µs, +150.0%");
    assert_has(
        &folder.succeed("diff old new --top 1").stdout,
        "slow\n... and 3 more rows",
    );
}

#[test]
fn a_limit_that_is_passed_gives_status_1() {
    let folder = folder();
    let message = folder.fail("diff old new --fail-above calls=50%,time=1%");
    assert_has(&message, "slow: calls grew from 1 to 2");
    assert_has(&message, "slow: time grew from 200µs to 500µs");
    assert!(!message.contains("steady:") && !message.contains('\x1b'));
    folder.succeed("diff new old --fail-above calls=0%,time=0%");
    folder.succeed(
        "diff in.pprof in.pprof --frames all --fail-above calls=0%,allocations=0%,time=0%",
    );
}

#[test]
fn what_cannot_be_compared_gives_status_2() {
    let folder = folder();
    folder.write("text", "hello, world");
    for (arguments, cause) in [
        ("in.pprof old", "in.pprof is a profile and old is a trace"),
        ("in.pprof text", "not a trace"),
        ("old missing", "cannot open missing"),
        ("- -", "only one"),
        ("old new --frames all", "applies to profiles"),
        ("old new --fail-above allocations=5%", "a trace has none"),
        ("old lossy --fail-above calls=5%", "dropped 3 events"),
        ("old new --fail-above speed=5%", "the metrics are"),
        ("old new --fail-above time=5", "a percentage"),
        ("old new --fail-above time=NaN%", "a percentage"),
    ] {
        let outcome = folder.run(&format!("diff {arguments}"));
        assert_eq!(outcome.code, 2, "{arguments}: {outcome:?}");
        assert_has(&outcome.stderr, cause);
    }
}
