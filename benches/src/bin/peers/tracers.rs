//! Each tracer, set up as its own documentation advises, and so that it loses nothing.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use fastrace::collector::{Config, Reporter, SpanContext, SpanRecord};
use measureme::{EventId, EventIdBuilder, Profiler, StringId};
use perfetto_recorder::{ThreadTraceData, TraceBuilder};
use ringtrace::{Stream, WhenFull};
use ringtrace_benches::ticks;
use tracing_perfetto_file::{PerfettoLayer, SpanMode};
use tracing_subscriber::prelude::*;

use crate::count;
use crate::measure::run;

pub const MIXED_SPANS: u64 = 50;

pub struct Entrant {
    pub name: &'static str,
    pub file: &'static str,
    pub run: fn(&str, &Path),
    pub count: fn(&[u8]) -> u64,
}

const fn entrant<T: Tracer>(
    name: &'static str,
    file: &'static str,
    count: fn(&[u8]) -> u64,
) -> Entrant {
    Entrant {
        name,
        file,
        run: run::<T>,
        count,
    }
}

pub const ENTRANTS: &[Entrant] = &[
    entrant::<Floor>("floor", "none", count::lines),
    entrant::<Ringtrace<PLAIN>>("ringtrace", "trace.json", count::json),
    entrant::<Ringtrace<PLAIN>>("ringtrace-pftrace", "trace.pftrace", count::perfetto),
    entrant::<Ringtrace<COMPRESSED>>("ringtrace-compressed", "trace.pftrace", count::perfetto),
    entrant::<Ringtrace<SMALL>>("ringtrace-small", "trace.json", count::json),
    entrant::<Ringtrace<BLACK_BOX>>("ringtrace-black-box", "trace.json", count::json),
    entrant::<Tracing<OURS>>("ringtrace-layer", "trace.json", count::json),
    entrant::<Tracing<CHROME>>("tracing-chrome", "trace.json", count::json),
    entrant::<Tracing<PERFETTO>>("tracing-perfetto-file", "trace.pftrace", count::perfetto),
    entrant::<Puffin>("puffin", "trace.puffin", count::puffin),
    entrant::<Fastrace>("fastrace", "trace.tsv", count::lines),
    entrant::<Measureme>("measureme", "trace.mm_profdata", count::measureme),
    entrant::<PerfettoRecorder>("perfetto-recorder", "trace.pftrace", count::perfetto),
    entrant::<Hotpath>("hotpath", "report.json", count::hotpath),
];

pub trait Tracer: Sized + Sync {
    /// Spans that [`Tracer::batch`] adds of its own.
    const SPANS_A_BATCH: u64 = 0;
    const HAS_ARGS: bool = true;

    fn start(path: &Path) -> Self;
    /// Compiled in, and switched off.
    fn off() -> Option<Self>;
    fn finish(self);

    fn empty(&self);
    fn with_args(&self, a: u64, b: u64);
    /// Fifty names, in ten trees that are three deep.
    fn mixed(&self);

    /// What a tracer needs around some spans. It is timed.
    fn batch(&self, spans: &mut dyn FnMut()) {
        spans();
    }
    /// These are not timed, but count as CPU time.
    fn begin_thread(&self) {}
    fn end_thread(&self) {}
    fn end_frame(&self) {}
}

/// Implements `empty` and `mixed` with `$span!(self, name, index)`, which lasts to the end of its block.
macro_rules! plain_spans {
    ($span:ident) => {
        #[inline(always)]
        fn empty(&self) {
            $span!(self, "empty", 0);
        }

        fn mixed(&self) {
            plain_spans!($span self
                0 "frame" "input" "poll" "keys" "mouse"; 1 "update" "scripts" "events" "timers" "tweens";
                2 "physics" "broad_phase" "narrow_phase" "solve" "integrate"; 3 "ai" "sense" "plan" "path" "steer";
                4 "animate" "sample" "blend" "skin" "morph"; 5 "cull" "frustum" "occlusion" "lod" "sort";
                6 "render" "shadows" "opaque" "sky" "particles"; 7 "post" "bloom" "tonemap" "fxaa" "ui";
                8 "audio" "decode" "mix" "reverb" "submit"; 9 "network" "receive" "apply" "encode" "send";);
        }
    };
    ($span:ident $self:ident $($tree:literal $a:literal $b:literal $c:literal $d:literal $e:literal;)+) => {$({
        $span!($self, $a, 5 * $tree);
        {
            $span!($self, $b, 5 * $tree + 1);
            { $span!($self, $c, 5 * $tree + 2); }
            { $span!($self, $d, 5 * $tree + 3); }
        }
        { $span!($self, $e, 5 * $tree + 4); }
    })+};
}

/// Two reads of the cycle counter, and nothing else.
pub struct Floor;

macro_rules! floor_span {
    ($self:ident, $name:literal, $index:expr) => {
        ticks();
        ticks();
    };
}

impl Tracer for Floor {
    fn start(_: &Path) -> Self {
        Self
    }

    fn off() -> Option<Self> {
        None
    }

    fn finish(self) {}

    plain_spans!(floor_span);

    fn with_args(&self, _: u64, _: u64) {
        self.empty();
    }
}

pub const PLAIN: u8 = 0;
const COMPRESSED: u8 = 1;
const BLACK_BOX: u8 = 2;
const SMALL: u8 = 3;

pub struct Ringtrace<const KIND: u8>;

macro_rules! ringtrace_span {
    ($self:ident, $name:literal, $index:expr) => {
        let _span = ringtrace::span($name);
    };
}

impl<const KIND: u8> Tracer for Ringtrace<KIND> {
    fn start(path: &Path) -> Self {
        let builder = Stream::builder(path);
        let builder = match KIND {
            SMALL => builder.capacity(16_384).when_full(WhenFull::Wait),
            BLACK_BOX => builder.when_full(WhenFull::Wait),
            _ => builder,
        };
        builder
            .compress(KIND == COMPRESSED)
            .black_box(KIND == BLACK_BOX)
            .start()
            .unwrap();
        Self
    }

    fn off() -> Option<Self> {
        Some(Self)
    }

    fn finish(self) {
        ringtrace::stop_streaming().unwrap();
    }

    plain_spans!(ringtrace_span);

    #[inline(always)]
    fn with_args(&self, a: u64, b: u64) {
        let _span = ringtrace::span!("args", a = a, b = b);
    }

    fn begin_thread(&self) {
        ringtrace::register_thread("bench");
    }
}

const CHROME: u8 = 0;
const PERFETTO: u8 = 1;
const OURS: u8 = 2;

/// A `tracing` layer, and the guard whose drop flushes it.
struct Tracing<const LAYER: u8>(Mutex<Option<Box<dyn Send>>>);

macro_rules! tracing_span {
    ($self:ident, $name:literal, $index:expr) => {
        let _span = tracing::info_span!($name).entered();
    };
}

impl<const LAYER: u8> Tracer for Tracing<LAYER> {
    fn start(path: &Path) -> Self {
        let guard: Box<dyn Send> = if LAYER == OURS {
            tracing_subscriber::registry()
                .with(ringtrace::layer())
                .init();
            Box::new(Ringtrace::<PLAIN>::start(path))
        } else if LAYER == CHROME {
            let builder = tracing_chrome::ChromeLayerBuilder::new()
                .include_args(true)
                .include_locations(false);
            let (layer, guard) = builder.file(path).build();
            tracing_subscriber::registry().with(layer).init();
            Box::new(guard)
        } else {
            let builder = PerfettoLayer::builder(File::create(path).unwrap());
            let (layer, guard) = builder
                .span_mode(SpanMode::ThreadTracks)
                .with_debug_annotations()
                .build();
            tracing_subscriber::registry().with(layer).init();
            Box::new(guard)
        };
        Self(Mutex::new(Some(guard)))
    }

    fn off() -> Option<Self> {
        Some(Self(Mutex::new(None)))
    }

    fn finish(self) {
        drop(self.0);
        if LAYER == OURS {
            Ringtrace::<PLAIN>.finish();
        }
    }

    plain_spans!(tracing_span);

    fn with_args(&self, a: u64, b: u64) {
        let _span = tracing::info_span!("args", a, b).entered();
    }

    fn begin_thread(&self) {
        if LAYER == OURS {
            Ringtrace::<PLAIN>.begin_thread();
        }
    }
}

/// Frames go through a sink to a file, compressed with LZ4.
struct Puffin(Option<Arc<Mutex<BufWriter<File>>>>);

macro_rules! puffin_span {
    ($self:ident, $name:literal, $index:expr) => {
        puffin::profile_scope!($name);
    };
}

impl Tracer for Puffin {
    const SPANS_A_BATCH: u64 = 1;

    fn start(path: &Path) -> Self {
        let file = Arc::new(Mutex::new(BufWriter::new(File::create(path).unwrap())));
        let sink = Arc::clone(&file);
        puffin::GlobalProfiler::lock().add_sink(Box::new(move |frame| {
            frame.write_into(None, &mut *sink.lock().unwrap()).unwrap()
        }));
        puffin::set_scopes_on(true);
        Self(Some(file))
    }

    fn off() -> Option<Self> {
        Some(Self(None))
    }

    fn finish(self) {
        self.end_frame();
        self.0.unwrap().lock().unwrap().flush().unwrap();
    }

    plain_spans!(puffin_span);

    fn with_args(&self, a: u64, b: u64) {
        puffin::profile_scope!("args", format!("{a} {b}"));
    }

    /// An outermost scope takes a global lock, so the spans get one around them.
    fn batch(&self, spans: &mut dyn FnMut()) {
        puffin::profile_scope!("batch");
        spans();
    }

    fn end_frame(&self) {
        puffin::GlobalProfiler::lock().new_frame();
    }
}

/// Local spans under a root. It has no file format, so its reporter writes the shortest useful line.
struct Fastrace;

struct Lines(BufWriter<File>);

impl Reporter for Lines {
    fn report(&mut self, spans: Vec<SpanRecord>) {
        for span in spans {
            write!(
                self.0,
                "{}\t{}\t{}",
                span.name, span.begin_time_unix_ns, span.duration_ns
            )
            .unwrap();
            span.properties
                .iter()
                .for_each(|(key, value)| write!(self.0, "\t{key}={value}").unwrap());
            writeln!(self.0).unwrap();
        }
        self.0.flush().unwrap();
    }
}

macro_rules! fastrace_span {
    ($self:ident, $name:literal, $index:expr) => {
        let _span = fastrace::local::LocalSpan::enter_with_local_parent($name);
    };
}

impl Tracer for Fastrace {
    const SPANS_A_BATCH: u64 = 1;

    fn start(path: &Path) -> Self {
        fastrace::set_reporter(
            Lines(BufWriter::with_capacity(
                1 << 18,
                File::create(path).unwrap(),
            )),
            Config::default(),
        );
        Self
    }

    fn off() -> Option<Self> {
        Some(Self)
    }

    fn finish(self) {
        fastrace::flush();
    }

    plain_spans!(fastrace_span);

    fn with_args(&self, a: u64, b: u64) {
        let span = fastrace::local::LocalSpan::enter_with_local_parent("args");
        let _span = span.with_properties(|| [("a", a.to_string()), ("b", b.to_string())]);
    }

    fn batch(&self, spans: &mut dyn FnMut()) {
        let root = fastrace::Span::root("batch", SpanContext::random());
        let _parent = root.set_local_parent();
        spans();
    }
}

/// Names are interned beforehand. It has no switch, so it gets a flag like the others'.
struct Measureme(Option<(Profiler, Vec<StringId>)>);

static MEASUREME_IS_ON: AtomicBool = AtomicBool::new(false);

macro_rules! measureme_span {
    ($self:ident, $name:literal, $index:expr) => {
        let _span = MEASUREME_IS_ON.load(Ordering::Relaxed).then(|| {
            let (profiler, names) = $self.0.as_ref().unwrap();
            profiler.start_recording_interval_event(names[0], EventId::from_label(names[$index]), 1)
        });
    };
}

impl Tracer for Measureme {
    fn start(path: &Path) -> Self {
        let profiler = Profiler::new(path).unwrap();
        let names = (0..MIXED_SPANS)
            .map(|index| profiler.alloc_string(&*format!("name {index}")))
            .collect();
        MEASUREME_IS_ON.store(true, Ordering::Relaxed);
        Self(Some((profiler, names)))
    }

    fn off() -> Option<Self> {
        Some(Self(None))
    }

    fn finish(self) {}

    plain_spans!(measureme_span);

    fn with_args(&self, a: u64, b: u64) {
        let (profiler, names) = self.0.as_ref().unwrap();
        let args = [a, b].map(|arg| profiler.alloc_string(&*arg.to_string()));
        let id = EventIdBuilder::new(profiler).from_label_and_args(names[1], &args);
        let _span = profiler.start_recording_interval_event(names[0], id, 1);
    }
}

/// It keeps everything in memory, and writes at the end.
struct PerfettoRecorder(PathBuf, Mutex<Vec<ThreadTraceData>>);

macro_rules! recorder_span {
    ($self:ident, $name:literal, $index:expr) => {
        perfetto_recorder::scope!($name);
    };
}

impl Tracer for PerfettoRecorder {
    fn start(path: &Path) -> Self {
        perfetto_recorder::start().unwrap();
        Self(path.to_owned(), Mutex::default())
    }

    fn off() -> Option<Self> {
        Some(Self(PathBuf::new(), Mutex::default()))
    }

    fn finish(self) {
        let mut trace = TraceBuilder::new().unwrap();
        for thread in self.1.into_inner().unwrap() {
            trace.process_thread_data(&thread);
        }
        trace.write_to_file(self.0).unwrap();
    }

    plain_spans!(recorder_span);

    fn with_args(&self, a: u64, b: u64) {
        perfetto_recorder::scope!("args", a = a, b = b);
    }

    fn begin_thread(&self) {
        perfetto_recorder::current_thread_reserve(1 << 22);
    }

    fn end_thread(&self) {
        self.1
            .lock()
            .unwrap()
            .push(ThreadTraceData::take_current_thread());
    }
}

/// It keeps no timeline, only a histogram for each name, and writes a report at the end. Its switch is a cargo feature.
struct Hotpath(
    #[allow(dead_code, reason = "its drop writes the report")] Mutex<hotpath::HotpathGuard>,
);

/// What `measure_block!` does, without needing the block as its argument.
macro_rules! hotpath_span {
    ($self:ident, $name:literal, $index:expr) => {
        let _span = hotpath::functions::build_measurement_guard_block($name, false);
    };
}

impl Tracer for Hotpath {
    const HAS_ARGS: bool = false;

    fn start(path: &Path) -> Self {
        let builder = hotpath::HotpathGuardBuilder::new("whole run").limit(0);
        Self(Mutex::new(
            builder
                .format(hotpath::Format::Json)
                .output_path(path)
                .build(),
        ))
    }

    fn off() -> Option<Self> {
        None
    }

    fn finish(self) {}

    plain_spans!(hotpath_span);

    fn with_args(&self, _: u64, _: u64) {
        unreachable!("it has no arguments")
    }
}
