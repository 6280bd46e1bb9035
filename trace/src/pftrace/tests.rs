//! The protobuf encoder and decoder against the JSON encoder.

use fastrand::Rng;

use crate::input::Buffered;
use crate::{Flaw, Flaws, TraceEvent, json};
use ringtrace_writer::{Arg, Buffer, Encoder, Event, Format, Kind, Process, Text, Value};

/// One file being written.
struct File(Encoder, Buffer);

impl File {
    fn new(format: Format) -> Self {
        let mut file = Self(Encoder::new(format, 7), Buffer::default());
        let process = Process {
            pid: 7,
            name: "demo".into(),
            host: "here".into(),
            unix_origin: 1 << 60,
        };
        file.0.header(&mut file.1, &process);
        file
    }

    fn push(&mut self, event: &Event<'_>) {
        self.0.event(&mut self.1, event);
    }
}

fn object(line: &str) -> [ringtrace_writer::Object; 1] {
    [json::read::parse(line.as_bytes()).unwrap().to_object()]
}

/// The events as a JSON trace, and the flaws unless the file is refused.
pub fn decode(bytes: &[u8]) -> (String, Option<Flaws>) {
    let mut lines = Vec::new();
    let flaws = super::read(
        "test",
        Buffered::new(bytes, false),
        &mut |event: &TraceEvent<'_>| {
            let mut line = Buffer::default();
            json::write::event(&mut line, event);
            lines.push(String::from_utf8(line.to_vec())?);
            Ok(())
        },
    );
    (format!("[\n{}\n]\n", lines.join(",\n")), flaws.ok())
}

/// The events, in an order that depends on neither their own nor their keys'.
fn sorted(text: &str) -> Vec<String> {
    let events: Vec<serde_json::Value> = serde_json::from_str(text).unwrap();
    let mut events: Vec<_> = events.iter().map(ToString::to_string).collect();
    events.sort();
    events
}

fn span(name: &'static str, tid: u32, ts: u64, dur: u64) -> Event<'static> {
    Event {
        name: Text::Static(name),
        ..Event::new(Kind::Span { dur, depth: 0 }, tid, ts)
    }
}

/// Shows `each` `count` events of all kinds. Spans lie anywhere in time.
fn random_events(rng: &mut Rng, count: usize, mut each: impl FnMut(&Event<'_>)) {
    const NAMES: [&str; 5] = ["", "load", "a value", "é\"\n\\", "queue"];
    let raw = &object(r#"{"name":"r","cat":"c","ph":"N","pid":1,"tid":2,"ts":3.000,"id":"x"}"#);
    for _ in 0..count {
        let number = rng.u64(..) >> rng.u32(..64);
        let (id, dur, other) = (number, rng.u64(..100_000), rng.u32(1..4));
        let kind = match rng.u8(..14) {
            0 => Kind::Instant,
            1 => Kind::Counter(number),
            2 => Kind::Gauge(rng.f64() - 0.5),
            3 => Kind::Async {
                id,
                dur,
                end_tid: other,
            },
            4 => Kind::Arrow {
                id,
                to_tid: other,
                to_ts: dur,
            },
            5 => Kind::Dropped(number),
            6 => Kind::ThreadName(ringtrace_writer::Role::Thread(4711)),
            7 => Kind::Raw,
            _ => Kind::Span { dur, depth: 0 },
        };
        let long = "long ".repeat(rng.usize(..90));
        let values = [
            Value::Bool(rng.bool()),
            Value::Int(number.cast_signed()),
            Value::Float([0.1, -1e300, f64::NAN][rng.usize(..3)]),
            Value::Str(long.clone()),
        ];
        let args = NAMES
            .into_iter()
            .zip(values)
            .map(|(key, value)| Arg { key, value });
        let args: Vec<_> = args.take(rng.usize(..12).saturating_sub(7)).collect();
        let [name, cat] = [(); 2].map(|()| match NAMES.get(rng.usize(..6)) {
            Some(name) => Text::Static(name),
            None => Text::Runtime(&long),
        });
        let (tid, ts) = (1 + u32::from(rng.u8(..8) == 0), rng.u64(..1 << 40));
        each(&Event {
            age_micros: 0,
            site_name: "",
            kind,
            name,
            cat,
            tid,
            ts,
            args: &args,
            raw,
            pinned: false,
        });
    }
}

#[test]
fn it_holds_all_that_the_json_holds_also_when_given_as_json() {
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let mut files = [Format::Json, Format::Pftrace].map(File::new);
        for _ in 0..3 {
            random_events(rng, 60, |event| {
                files.iter_mut().for_each(|file| file.push(event))
            });
            files.iter_mut().for_each(|file| file.0.forget());
        }
        for kind in [
            Kind::ThreadName(ringtrace_writer::Role::Thread(4711)),
            Kind::Open { depth: 0 },
            Kind::AsyncOpen { id: 9 },
        ] {
            let args = &[Arg {
                key: "n",
                value: Value::Int(1),
            }];
            let open = Event {
                kind,
                args,
                cat: Text::Static("io"),
                ..span("open", 9, 5, 0)
            };
            files
                .iter_mut()
                .for_each(|file| file.0.trailer_event(&mut file.1, &open));
        }
        let json = format!("{}\n]", str::from_utf8(&files[0].1).unwrap());
        assert_eq!(sorted(&decode(&files[1].1).0), sorted(&json), "seed {seed}");

        let mut from_lines = File::new(Format::Pftrace);
        for line in json.lines().skip(3).filter(|line| *line != "]") {
            let raw = &object(line);
            from_lines.push(&Event {
                raw,
                ..Event::new(Kind::Raw, 0, 0)
            });
        }
        assert_eq!(
            sorted(&decode(&from_lines.1).0),
            sorted(&json),
            "seed {seed}"
        );
    }
}

#[test]
fn the_trailer_neither_uses_nor_changes_the_state() {
    let open = Event {
        kind: Kind::Open { depth: 0 },
        ..span("a", 1, 50, 0)
    };
    let (mut with_trailers, mut without) = (File::new(Format::Pftrace), File::new(Format::Pftrace));
    let mut trailers = Vec::new();
    for ts in [100, 200, 300] {
        let mut trailer = Buffer::default();
        with_trailers.0.trailer_event(&mut trailer, &open);
        trailers.push(trailer.to_vec());
        with_trailers.push(&span("a", 1, ts, 10));
        without.push(&span("a", 1, ts, 10));
    }
    assert_eq!(*with_trailers.1, *without.1);
    assert!(trailers.iter().all(|trailer| *trailer == trailers[0]));
}

#[test]
fn events_after_a_lost_write_do_not_need_it() {
    let mut file = File::new(Format::Pftrace);
    file.push(&span("kept", 1, 1000, 10));
    let length = file.1.len();
    file.push(&span("later", 1, 2000, 10));
    file.1.truncate(length);
    file.0.forget();
    file.push(&span("later", 1, 3000, 10));
    let last = r#"{"name":"later","cat":"","ph":"X","pid":7,"tid":1,"ts":3.000,"dur":0.010}"#;
    assert_eq!(decode(&file.1).0.lines().nth(4), Some(last));
}

#[test]
fn threads_and_names_past_the_limits_come_back() {
    let mut files = [Format::Json, Format::Pftrace].map(File::new);
    for n in 0..17_000 {
        let name = format!("span {n}");
        let event = Event {
            name: Text::Runtime(&name),
            ..span("", n % 4200, n.into(), 1)
        };
        files.iter_mut().for_each(|file| file.push(&event));
    }
    files[0].1.put(Format::Json.footer());
    assert!(decode(&files[1].1).0.as_bytes() == &*files[0].1);
}

#[test]
fn the_fast_path_writes_what_the_general_one_does() {
    let names: Vec<&str> = (0..300).map(|n| &*format!("name {n}").leak()).collect();
    let (rng, mut files) = (&mut Rng::with_seed(1), [Format::Pftrace; 2].map(File::new));
    let mut now = 1 << 30;
    for n in 0..20_000 {
        now += rng.u64(..1 << 22) >> rng.u32(..22);
        let dur = rng.u64(..1 << 22) >> rng.u32(..22);
        let [name, cat] = [(); 2].map(|()| names[rng.usize(..names.len())]);
        let cat = if rng.bool() { cat } else { "" };
        let tid = if n < 200 {
            n + 1
        } else {
            [1, 200][n as usize / 1000 % 2]
        };
        let arg = |key| Arg {
            key,
            value: Value::Int(rng.i64(..) >> rng.u8(..64)),
        };
        let args: Vec<_> = names[..n as usize % 14 / 2]
            .iter()
            .copied()
            .map(arg)
            .collect();
        let event = Event {
            args: &args,
            ..span(name, tid, now - dur, dur)
        };
        files[0].push(&Event {
            cat: Text::Static(cat),
            ..event
        });
        files[1].push(&Event {
            cat: Text::Runtime(cat),
            ..event
        });
    }
    assert!(*files[0].1 == *files[1].1);
}

#[test]
fn a_plain_span_takes_at_most_30_bytes() {
    /// Writes a tree of spans as a stream gets it, and returns their number.
    fn call(file: &mut File, now: &mut u64, [depth, children, step]: [u64; 3]) -> usize {
        *now += step;
        let start = *now;
        let inner = (0..children * u64::from(depth > 1))
            .map(|_| call(file, now, [depth - 1, children, step]));
        let count = 1 + inner.sum::<usize>();
        *now += step;
        file.push(&Event {
            cat: Text::Static("io"),
            ..span("f", 1, start, *now - start)
        });
        count
    }
    // Flat, flat and slow, a tree, and chains; all a day after the start.
    for shape in [
        [1, 0, 20],
        [1, 0, 1_000_000],
        [8, 2, 1000],
        [5, 1, 1000],
        [60, 1, 20],
    ] {
        let (mut file, mut now, mut spans) = (File::new(Format::Pftrace), 86_400_000_000_000, 0);
        while spans < 10_000 {
            spans += call(&mut file, &mut now, shape);
        }
        assert!(
            file.1.len() <= 30 * spans,
            "{shape:?}: {} for {spans}",
            file.1.len()
        );
    }
}

#[test]
fn a_cut_file_gives_every_span_before_the_cut() {
    let mut file = File::new(Format::Pftrace);
    let (header, mut ends) = (file.1.len(), Vec::new());
    for (ts, dur) in [(20, 5), (30, 5), (10, 40), (60, 1)] {
        file.push(&span("a", 1, ts, dur));
        ends.push(file.1.len());
    }
    let mut between_packets = vec![0];
    while let Ok(Some((_, length))) = super::split_packet(&file.1[between_packets[0]..]) {
        between_packets.insert(0, between_packets[0] + length);
    }
    for cut in header..=file.1.len() {
        let (text, flaws) = decode(&file.1[..cut]);
        assert_eq!(
            text.matches("\"X\"").count(),
            ends.partition_point(|end| *end <= cut)
        );
        let flaws = flaws.unwrap();
        assert_eq!(flaws.has(Flaw::Cut), !between_packets.contains(&cut));
        assert!(!flaws.has(Flaw::Damage));
    }
}

#[test]
fn damage_in_embedded_json_costs_only_its_event() {
    let mut file = File::new(Format::Pftrace);
    for line in [
        r#"{"name":"whole","ph":"N","ts":1,"k":[]}"#,
        r#"{"name":"further key","ph":"X","ts":1,"dur":1,"k":[]}"#,
        r#"{"name":"argument","ph":"X","ts":3,"dur":1,"args":{"k":[]}}"#,
    ] {
        let raw = &object(line);
        file.push(&Event {
            raw,
            ..Event::new(Kind::Raw, 0, 0)
        });
    }
    file.push(&span("kept", 1, 9000, 10));
    while let Some(at) = file.1.windows(2).position(|pair| pair == b"[]") {
        file.1[at + 1] = b'!';
    }
    let (text, flaws) = decode(&file.1);
    let events: Vec<_> = text.lines().filter(|line| line.len() > 1).skip(2).collect();
    assert!(
        matches!(events[..], [only] if only.contains("kept")),
        "{text}"
    );
    let (_, line) = flaws.unwrap().lines().next().unwrap();
    assert!(
        line.contains("3 times; first: the protobuf packet at byte"),
        "{line}"
    );
}

#[test]
fn damage_is_an_error_and_never_a_panic() {
    let mut errors = 0;
    for seed in 0..1000 {
        let (rng, mut file) = (&mut Rng::with_seed(seed), File::new(Format::Pftrace));
        random_events(rng, 8, |event| file.push(event));
        for _ in 0..4 {
            let at = rng.usize(..file.1.len());
            file.1[at] = rng.u8(..);
        }
        errors += usize::from(
            decode(&file.1)
                .1
                .is_none_or(|flaws| flaws.has(Flaw::Damage) || flaws.has(Flaw::Cut)),
        );
    }
    assert!(errors > 300, "{errors}");
}

#[test]
fn reading_goes_on_after_damage_and_is_exact_again_after_a_fresh_start() {
    let mut file = File::new(Format::Pftrace);
    for number in 0..400 {
        if let (300, Encoder::Pftrace(encoder)) = (number, &mut file.0) {
            encoder.count_written(1 << 20);
        }
        file.push(&span("inner", 1, number * 100 + 10, 20));
        file.push(&span("outer", 1, number * 100, 50));
    }
    let whole = decode(&file.1).0;
    for seed in 0..200 {
        let (mut rng, mut bytes) = (Rng::with_seed(seed), file.1.to_vec());
        let at = rng.usize(1000..5000);
        let filler = [0, 0xff, b'x'][rng.usize(..3)];
        bytes[at..at + rng.usize(20..200)].fill(filler);
        let (text, flaws) = decode(&bytes);
        assert!(
            flaws.is_some_and(|flaws| flaws.has(Flaw::Damage) && flaws.has(Flaw::Shifted)),
            "seed {seed}"
        );
        assert!(
            (785..800).contains(&text.matches("\"X\"").count()) && !text.contains("\"B\""),
            "seed {seed}"
        );
        assert!(
            text.lines()
                .rev()
                .take(200)
                .eq(whole.lines().rev().take(200)),
            "seed {seed}"
        );
    }
}
