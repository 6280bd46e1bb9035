//! Packets as other writers make them. `cli/tests/command/viewers.rs` has a real trace.

use std::io::Read;

use fastrand::Rng;
use flate2::Compression;
use flate2::read::ZlibEncoder;
use prost::encoding::encode_varint;
use ringtrace_writer::pftrace::schema::{
    PACKET, argument, clock, counter, event, interned, owner, packet, track,
};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::{Value, json};

use super::tests::decode;
use crate::Flaw;

type Bytes = Vec<u8>;

fn number(field: u32, value: u64) -> Bytes {
    let mut bytes = Vec::new();
    encode_varint((field << 3).into(), &mut bytes);
    encode_varint(value, &mut bytes);
    bytes
}

fn text(field: u32, content: impl AsRef<[u8]>) -> Bytes {
    let mut bytes = number(field, content.as_ref().len() as u64);
    bytes[0] |= 2;
    [&bytes, content.as_ref()].concat()
}

fn message(field: u32, fields: &[Bytes]) -> Bytes {
    text(field, fields.concat())
}

fn on(sequence: u64, fields: &[Bytes]) -> Bytes {
    message(
        PACKET,
        &[number(packet::SEQUENCE, sequence), fields.concat()],
    )
}

fn described(uuid: u64, fields: &[Bytes]) -> Bytes {
    on(
        1,
        &[message(
            packet::TRACK,
            &[number(track::UUID, uuid), fields.concat()],
        )],
    )
}

fn event(sequence: u64, ts: u64, kind: u64, track: u64, fields: &[Bytes]) -> Bytes {
    let event = [
        number(event::TYPE, kind),
        number(event::TRACK, track),
        fields.concat(),
    ];
    on(
        sequence,
        &[
            number(packet::TIMESTAMP, ts),
            message(packet::EVENT, &event),
        ],
    )
}

/// Sequence 1 counts in steps of microseconds from 1 ms. Sequence 2 is first in the file, and later in time.
fn trace() -> Bytes {
    let thread = |tid| {
        message(
            track::THREAD,
            &[number(owner::PID, 7), number(owner::TID, tid)],
        )
    };
    let reading = |id, time, more: &[Bytes]| {
        message(
            clock::CLOCKS,
            &[
                number(clock::ID, id),
                number(clock::TIMESTAMP, time),
                more.concat(),
            ],
        )
    };
    let steps = [number(clock::IS_INCREMENTAL, 1), number(clock::UNIT, 1000)];
    let clocks = [
        reading(clock::BOOTTIME, 1_000_000, &[]),
        reading(clock::REALTIME, 9_000_000, &[]),
        reading(64, 5, &steps),
    ];
    let entry = |sort, id, name| {
        message(
            sort,
            &[number(interned::ID, id), text(interned::TEXT, name)],
        )
    };
    let texts = [
        entry(interned::NAMES, 1, "draw"),
        entry(interned::KEYS, 1, "key"),
        entry(interned::STRINGS, 1, "é"),
    ];
    let by_ids = message(
        event::ARGUMENT,
        &[number(argument::KEY_ID, 1), number(argument::STRING_ID, 1)],
    );
    let unsigned = message(
        event::ARGUMENT,
        &[text(argument::KEY, "n"), number(argument::UNSIGNED, 3)],
    );
    let name = |name| text(event::NAME, name);
    let sample = |value| [number(event::INTEGER, value)];
    [
        event(2, 1_050_000, event::END, 30, &[]),
        event(
            2,
            1_060_000,
            event::BEGIN,
            20,
            &[name("show"), number(event::OLD_ENDING_FLOWS, 9)],
        ),
        described(10, &[thread(8), text(track::NAME, "main")]),
        described(20, &[thread(9)]),
        described(30, &[number(track::PARENT, 10)]),
        described(
            40,
            &[
                text(track::NAME, "bytes"),
                message(track::COUNTER, &[number(counter::IS_INCREMENTAL, 1)]),
            ],
        ),
        on(1, &[message(packet::CLOCK_SNAPSHOT, &clocks)]),
        on(
            1,
            &[
                message(packet::INTERNED, &texts),
                message(packet::DEFAULTS, &[number(packet::CLOCK, 64)]),
            ],
        ),
        event(
            1,
            10,
            event::BEGIN,
            10,
            &[
                number(event::NAME_ID, 1),
                by_ids,
                number(event::OLD_FLOWS, 9),
            ],
        ),
        event(
            1,
            10,
            event::BEGIN,
            30,
            &[
                name("load"),
                text(event::CATEGORY, "a"),
                text(event::CATEGORY, "b"),
            ],
        ),
        event(1, 1, event::COUNTER, 40, &sample(5)),
        event(1, 1, event::COUNTER, 40, &sample(2)),
        event(1, 1, event::INSTANT, 10, &[number(event::NAME_ID, 2)]),
        on(1, &[text(35, "statistics")]),
        event(1, 7, event::END, 10, &[unsigned]),
    ]
    .concat()
}

#[test]
fn events_of_several_sequences_pair_in_the_order_of_time_compressed_or_not() {
    let mut deflated = Vec::new();
    ZlibEncoder::new(&trace()[..], Compression::fast())
        .read_to_end(&mut deflated)
        .unwrap();
    for bytes in [
        trace(),
        message(PACKET, &[text(packet::DEFLATED, deflated)]),
        message(
            PACKET,
            &[text(
                packet::ZSTD,
                compress_to_vec(&trace()[..], CompressionLevel::Fastest),
            )],
        ),
    ] {
        let (events, flaws) = decode(&bytes);
        let events: Vec<Value> = serde_json::from_str(&events).unwrap();
        let row = |event: &Value| {
            json!(["ph", "name", "tid", "ts", "dur", "args"].map(|key| &event[key]))
        };
        let expected = json!([
            ["M", "thread_name", 8, 0.0, null, { "name": "main" }],
            ["M", "ringtrace.clock", 7, 0.0, null, { "unix_ns": "8000000" }],
            ["b", "load", 8, 1020.0, null, null],
            ["C", "bytes", 0, 1021.0, null, { "value": 5 }],
            ["C", "bytes", 0, 1022.0, null, { "value": 7 }],
            ["X", "draw", 8, 1010.0, 20.0, { "key": "é", "n": 3 }],
            ["s", "flow", 8, 1010.0, null, null],
            ["e", "load", 8, 1050.0, null, null],
            ["B", "show", 9, 1060.0, null, null],
            ["f", "flow", 9, 1060.0, null, null],
        ]);
        assert_eq!(Value::from_iter(events.iter().map(row)), expected);
        assert_eq!([&events[2]["cat"], &events[7]["cat"]], ["a,b", "a,b"]);
        let lines = Vec::from_iter(flaws.unwrap().lines().map(|(_, line)| line));
        assert!(
            lines[0].ends_with("(1 other packet)") && lines[1].ends_with("(1 event)"),
            "{lines:?}"
        );
    }
}

#[test]
fn damage_never_panics_and_never_gives_a_broken_event() {
    let rounds = std::env::var("TEST_FUZZ_ROUNDS").map_or(3000, |rounds| rounds.parse().unwrap());
    let mut noticed = 0;
    for seed in 0..rounds {
        let (mut rng, mut bytes) = (Rng::with_seed(seed), trace());
        for _ in 0..rng.usize(1..6) {
            let at = rng.usize(..bytes.len());
            bytes[at] = if rng.bool() {
                rng.u8(..)
            } else {
                bytes[rng.usize(..bytes.len())]
            };
        }
        let (events, flaws) = decode(&bytes);
        assert!(
            serde_json::from_str::<serde::de::IgnoredAny>(&events).is_ok(),
            "seed {seed}"
        );
        noticed += u64::from(flaws.is_none_or(|flaws| flaws.has(Flaw::Damage)));
    }
    assert!(noticed > rounds / 4, "{noticed}");
}
