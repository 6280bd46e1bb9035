//! Properties of the reader, on seeded random traces.

use std::io::{self, Read, Write};

use fastrand::Rng;
use flate2::Compression;
use flate2::write::GzEncoder;
use ringtrace_writer::Buffer;
use serde_json::{Value as Json, json};

use crate::input::{Buffered, encoding};
use crate::{Flaw, Flaws, Severity, TraceEvent};

/// Hands out a few bytes at a time, as a pipe may.
struct Trickle<'a>(&'a [u8], Rng);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = self.1.usize(1..40).min(buffer.len());
        self.0.read(&mut buffer[..most])
    }
}

/// The events in `bytes`, respelled and then parsed by serde_json.
fn read(bytes: &[u8], live: bool) -> anyhow::Result<(Vec<Json>, Flaws)> {
    let source = Trickle(bytes, Rng::with_seed(bytes.len() as u64));
    let (text, _) = encoding::decode(source, live)?;
    let mut events = Vec::new();
    let flaws = super::read::read("test", text, &mut |event: &TraceEvent<'_>| {
        let mut line = Buffer::default();
        super::write::event(&mut line, event);
        assert!(!line.contains(&b'\n'));
        match serde_json::from_slice(&line) {
            Ok(event) => events.push(event),
            Err(error) => assert!(
                error.to_string().starts_with("number out of range"),
                "{error}"
            ),
        }
        Ok(())
    })?;
    Ok((events, flaws))
}

fn is_malformed(flaws: &Flaws) -> bool {
    flaws
        .lines()
        .any(|(severity, _)| severity == Severity::Error)
}

fn text(rng: &mut Rng) -> String {
    let alphabet: Vec<char> = "abcdefgh {}[],:\"\\/\n\t\0\u{1b}é漢😀".chars().collect();
    (0..rng.usize(..14))
        .map(|_| alphabet[rng.usize(..alphabet.len())])
        .collect()
}

fn value(rng: &mut Rng, depth: u32) -> Json {
    match rng.u8(..if depth == 0 { 5 } else { 7 }) {
        0 => Json::Null,
        1 => rng.bool().into(),
        2 => rng.i64(..).into(),
        3 => (f64::from(rng.i16(..)) / 8.0).into(),
        4 => text(rng).into(),
        5 => (0..rng.u8(..3)).map(|_| value(rng, depth - 1)).collect(),
        _ => (0..rng.u8(..3))
            .map(|_| (text(rng), value(rng, depth - 1)))
            .collect(),
    }
}

fn events(rng: &mut Rng, count: usize) -> Vec<Json> {
    let event = |_| {
        json!({
            "name": text(rng), "ph": rng.choice(["X", "B", "E", "i", "Z"]), "pid": rng.u8(..),
            "tid": rng.u8(..), "ts": f64::from(rng.u16(..)) / 8.0, "dur": f64::from(rng.u8(..)),
            "args": value(rng, 3), "unknown": value(rng, 1),
        })
    };
    (0..count).map(event).collect()
}

fn lines(events: &[Json]) -> String {
    Vec::from_iter(events.iter().map(Json::to_string)).join(",\n")
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_trace_reads_the_same_however_it_was_saved() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let count = rng.usize(1..8);
        let events = events(rng, count);
        let wrapped = json!({ "a": value(rng, 3), "traceEvents": events, "z": value(rng, 3) });
        let (mut text, strict) = match rng.u8(..9) {
            0 => (format!("\n[\n{}\n]\n   ", lines(&events)), true),
            1 => (format!("{:#}", json!(events)), true),
            2 => (wrapped.to_string(), true),
            3 => (format!("{wrapped:#}"), true),
            4 => (format!("[{}", lines(&events)), false),
            5 => (format!("[{},\n", lines(&events)), false),
            6 => (format!("[{},]", lines(&events)), false),
            7 => (format!("[{},{{}}]", lines(&events)), true),
            _ => (lines(&events).replace(",\n", "\n"), false),
        };
        if rng.bool() {
            text = text.replace('\n', "\r\n");
        }
        let encoding = rng.u8(..4);
        if encoding < 3 {
            text.insert(0, '\u{feff}');
        }
        let mut bytes = match encoding {
            0 => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            1 => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            _ => text.into_bytes(),
        };
        if rng.bool() {
            let (first, second) = bytes.split_at(rng.usize(..bytes.len()));
            bytes = [gzip(first), gzip(second)].concat();
        }
        let (found, flaws) = read(&bytes, false).unwrap();
        assert_eq!(found, events, "seed {seed}");
        assert_eq!(is_malformed(&flaws), !strict, "seed {seed}");
    }
}

#[test]
fn a_cut_at_any_offset_leaves_exactly_the_whole_events() {
    for seed in 0..6 {
        let events = events(&mut Rng::with_seed(seed), 4);
        let (open, close) = [
            ("[\n", "\n]"),
            (r#"{"v":[1],"traceEvents":["#, r#"],"z":"q"}"#),
        ][seed as usize % 2];
        let text = format!("{open}{}{close}", lines(&events));
        for cut in 1..text.len() {
            let whole = (1..=4)
                .filter(|&n| open.len() + lines(&events[..n]).len() <= cut)
                .count();
            let (found, flaws) = read(&text.as_bytes()[..cut], false).unwrap();
            assert_eq!(found, events[..whole], "seed {seed}, cut at {cut}");
            assert!(
                flaws.has(Flaw::Cut) || flaws.has(Flaw::Unclosed),
                "seed {seed}, cut at {cut}"
            );
        }
    }
}

#[test]
fn a_cut_gzip_leaves_a_prefix() {
    let events = events(&mut Rng::with_seed(1), 6);
    let bytes = gzip(format!("[{}]", lines(&events)).as_bytes());
    let mut counts = Vec::new();
    for cut in 1..bytes.len() {
        if let Ok((found, flaws)) = read(&bytes[..cut], false) {
            assert_eq!(found, events[..found.len()]);
            assert!(flaws.has(Flaw::Cut), "cut at {cut}");
            counts.push(found.len());
        }
    }
    counts.dedup();
    assert_eq!(counts, [0, 1, 2, 3, 4, 5, 6]);
}

#[test]
fn a_torn_line_costs_only_itself_and_ends_a_live_file() {
    let event = |ts: f64| json!({ "args": { "k": ["v"] }, "name": "a", "ph": "i", "ts": ts });
    let events = [0.0, 1.0, 2.0].map(event);
    let torn = event(9.0).to_string();
    for cut in (1..torn.len()).filter(|&cut| !torn[..cut].ends_with(['[', ':'])) {
        let text = format!(
            "[{},\n{}\n{}]",
            events[0],
            &torn[..cut],
            lines(&events[1..])
        );
        let (found, flaws) = read(text.as_bytes(), false).unwrap();
        assert_eq!(found, events, "{text}");
        assert!(flaws.has(Flaw::Damage));
        let (found, flaws) = read(text.as_bytes(), true).unwrap();
        assert_eq!(found, events[..1], "{text}");
        assert!(flaws.has(Flaw::Cut) && !flaws.has(Flaw::Damage));
    }
}

#[test]
fn what_passes_as_sound_is_json_and_nothing_panics() {
    let (mut sound, mut malformed) = (0, 0);
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let mut bytes = format!("[{}]", lines(&events(rng, 2))).into_bytes();
        for _ in 0..rng.u8(1..3) {
            let at = rng.usize(..bytes.len());
            let byte = rng.choice(*b"{}[],:\"\\ \n\0-.e0aN\xff").unwrap();
            match rng.u8(..3) {
                0 => bytes[at] = byte,
                1 => bytes.insert(at, byte),
                _ => _ = bytes.remove(at),
            }
        }
        match read(&bytes, false) {
            // `Input` reports the NUL bytes at a file's start.
            Ok((found, flaws)) if !is_malformed(&flaws) && bytes[0] != 0 => {
                match serde_json::from_slice::<Vec<Json>>(&bytes) {
                    Ok(events) => {
                        assert_eq!(found.len(), events.len(), "seed {seed}");
                        sound += 1;
                    }
                    Err(error) => {
                        assert!(
                            error.to_string().contains("out of range"),
                            "seed {seed}: {error} in {}",
                            bytes.escape_ascii()
                        )
                    }
                }
            }
            _ => malformed += 1,
        }
    }
    assert!(
        sound > 300 && malformed > 300,
        "{sound} sound, {malformed} malformed"
    );
}

#[test]
fn an_endless_event_is_refused_at_the_limit() {
    let endless = (&br#"[{"ph":"i","ts":1,"name":""#[..]).chain(io::repeat(b'a'));
    let error = super::read::read(
        "test",
        Buffered::new(endless, false),
        &mut |_: &TraceEvent<'_>| Ok(()),
    )
    .unwrap_err();
    assert_eq!(
        error.to_string(),
        "test: the value at byte 1 is longer than the limit of 64 MiB"
    );
}

/// The quick paths for our own keys must give what the general one does, which a space after the brace forces.
#[test]
fn our_own_spelling_reads_like_any_other() {
    let mut rng = Rng::with_seed(7);
    let mut number = |decimals: usize| {
        let mut digits = |count| String::from_iter((0..count).map(|_| rng.digit(10)));
        let (whole, fraction) = (digits(17), digits(decimals));
        let whole = whole[rng.usize(..17)..].parse::<u64>().unwrap();
        match &fraction[rng.usize(..=decimals)..] {
            "" => whole.to_string(),
            fraction => format!("{whole}.{fraction}"),
        }
    };
    let events = Vec::from_iter((0..3000).map(|at| {
        let (cat, tid) = (["", "a"][at / 7 % 2], ["1", "12", "1.5"][at / 3 % 3]);
        let (pid, ts, dur) = (
            if at % 5 == 0 { number(0) } else { "7".into() },
            number(4),
            number(4),
        );
        format!(
            r#""name":"n","cat":"{cat}","ph":"X","pid":{pid},"tid":{tid},"ts":{ts},"dur":{dur}}}"#
        )
    }));
    let [quick, general] = ["{", "{ "].map(|brace| {
        let text = format!("[{brace}{}]", events.join(&format!(",\n{brace}")));
        let (mut seen, text) = (Vec::new(), Buffered::new(text.as_bytes(), false));
        let mut note = |it: &TraceEvent<'_>| {
            seen.push(format!(
                "{:?}",
                (it.cat, it.phase, it.thread(), it.ts, it.dur)
            ));
            Ok(())
        };
        super::read::read("test", text, &mut note).unwrap();
        seen
    });
    assert_eq!(quick.len(), events.len());
    (quick.iter().zip(general)).for_each(|(quick, general)| assert_eq!(*quick, general));
}
