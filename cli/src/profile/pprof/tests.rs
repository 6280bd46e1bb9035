//! Saving and loading, of sound files and of others.

use std::io::{BufReader, Read};

use prost::Message;

use super::decode::{MAX_BYTES, MAX_ENTRIES, decode};
use super::encode::encode;
use super::schema::Profile;
use super::*;
use crate::profile::Measure;
use crate::profile::fold::{Folded, Frames};
use crate::profile::tests::example;
use crate::profile::{Allocations, Recording, Stack, View, flame};

#[test]
fn a_recording_comes_back_exactly() {
    let mut odd = example();
    odd.run.command[0] = "[system]".to_owned();
    odd.functions[3].allocations = Some(Allocations::default());
    odd.stacks.push(Stack {
        frames: vec![7],
        ..Stack::default()
    });
    (odd.run.repeats, odd.stacks[1].run, odd.files) = (2, 2, vec!["src/macros.rs".into()]);
    odd.stacks[1].lines = [(None, 4), (Some(0), 7), (None, 0)]
        .map(|(file, number)| crate::profile::Line { file, number })
        .into();
    let folder = tempfile::tempdir().unwrap();
    for recording in [example(), odd, Recording::default()] {
        for name in ["new/folder/a.pprof", "a.pb.gz"] {
            let path = folder.path().join(name);
            save(&recording, &path).unwrap();
            assert!(std::fs::read(&path).unwrap().starts_with(b"\x1f\x8b"));
            assert!(is_profile(&path));
            assert_eq!(load(&path).unwrap(), recording);
        }
    }
}

#[test]
fn each_flaw_gets_its_cause() {
    type Change = fn(&mut Profile);
    let cases: [(Change, &str); 10] = [
        (|it| it.comment.clear(), "it is cut short"),
        (
            |it| it.string_table[it.comment[0] as usize].push('0'),
            "it has format 20",
        ),
        (|it| it.comment.truncate(1), "facts are missing"),
        (|it| it.sample_type.swap(0, 1), "sample types"),
        (|it| it.sample[0].location_id[0] = 99, "no location 99"),
        (|it| it.sample[0].location_id.clear(), "no frames"),
        (
            |it| it.sample[0].value[1] = u64::MAX,
            "negative or too large",
        ),
        (|it| it.function[0].name = 999, "no string 999"),
        (|it| it.location[0].line[0].function_id = 0, "no function 0"),
        (|it| it.location[0].mapping_id = 9, "no mapping 9"),
    ];
    for (change, cause) in cases {
        let mut profile = encode(&example());
        change(&mut profile);
        let error = format!("{:#}", decode(&profile.encode_to_vec()).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_file_that_would_fill_the_memory_is_refused() {
    let mut gzip = Vec::new();
    let zeros = std::io::repeat(0).take(1 << 20);
    let mut encoder = flate2::read::GzEncoder::new(zeros, flate2::Compression::fast());
    encoder.read_to_end(&mut gzip).unwrap();
    let bomb = gzip.repeat(2 * (MAX_BYTES >> 20));
    let error = file::read(BufReader::new(&bomb[..])).unwrap_err();
    assert!(error.to_string().contains("more than 128 MiB"), "{error}");

    let empty_samples = b"\x12\0".repeat(MAX_ENTRIES + 1);
    assert!(
        decode(&empty_samples)
            .unwrap_err()
            .to_string()
            .contains("entries")
    );
}

#[test]
fn no_change_to_the_bytes_causes_a_panic() {
    let sound = encode(&example()).encode_to_vec();
    let mut random = fastrand::Rng::with_seed(1);
    let mut loaded = 0;
    for _ in 0..5000 {
        let mut bytes = sound.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            match random.u8(..8) {
                0 => _ = bytes.remove(at),
                1 => bytes.insert(at, random.u8(..)),
                2..4 => bytes[at] = random.u8(..),
                _ => bytes[at] = random.u8(..12),
            }
        }
        let Ok(recording) = decode(&bytes) else {
            continue;
        };
        loaded += 1;
        let mut view = View::default();
        view.json(&recording).unwrap();
        view.text(&recording, false).unwrap();
        view.callers = Some("parse".to_owned());
        let _ = view.text(&recording, false);
        flame::call_tree(&Folded::new(&recording, Frames::All)).flame_graph();
    }
    assert!(loaded > 100, "{loaded}");
}

/// As pprof-rs writes it: no mapping, and its own frames on top. `hot` is inlined in `main`.
#[test]
fn another_profilers_own_frames_get_no_time() {
    use super::schema::{Function, Line, Location, Sample, ValueType};

    let names = [
        "main",
        "hot",
        "<pprof::backtrace::Trace>::trace",
        "libunwind::trace",
    ];
    let strings = ["", "samples", "count", "cpu", "nanoseconds"]
        .into_iter()
        .chain(names);
    let location = |(id, functions): (u64, &[u64])| Location {
        id,
        line: Vec::from_iter(functions.iter().map(|&function_id| Line {
            function_id,
            line: 1,
        })),
        ..Location::default()
    };
    let sample = |(stack, count): (&[u64], u64)| Sample {
        location_id: stack.into(),
        value: vec![count, 10 * count],
        ..Sample::default()
    };
    let profile = Profile {
        sample_type: [1, 3]
            .map(|at| ValueType {
                r#type: at,
                unit: at + 1,
            })
            .into(),
        string_table: strings.map(String::from).collect(),
        function: Vec::from_iter((1..=4).map(|id| Function {
            id,
            name: id + 4,
            ..Function::default()
        })),
        location: [(1, &[2, 1][..]), (2, &[3]), (3, &[4]), (4, &[])]
            .map(location)
            .into(),
        sample: [(&[3, 2, 1][..], 5), (&[1], 2), (&[4, 1], 1)]
            .map(sample)
            .into(),
        ..Profile::default()
    };
    let recording = decode(&profile.encode_to_vec()).unwrap();
    let folded = Folded::new(&recording, Frames::default());
    let rows = folded.ranked().into_iter().map(|it| {
        (
            it.name,
            it.own[Measure::Cpu].value,
            it.total[Measure::Cpu].value,
        )
    });
    assert_eq!(
        Vec::from_iter(rows),
        [("hot", 70, 80), ("[unknown]", 10, 10), ("main", 0, 80)]
    );
}
