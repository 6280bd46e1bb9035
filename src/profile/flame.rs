//! Renders a profile as a flame graph: one SVG that needs no other file. It is readable without its script,
//! scaled to the window's width. The script adds zoom and search, and widens the boxes instead of scaling the text.
//!
//! Each box is a `<g class="box">` with a tooltip, a rectangle and a label. Its `data-start` and
//! `data-nanos` place it on the time axis, and its `data-depth` above the bottom box, which is 0.

use std::cmp::Reverse;
use std::fmt::Write;

use super::footer;
use super::model::{Origin, Profile, Row};
use super::text::{command_line, counted, printable, share};

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
/// The height of the title, and of each line under it.
const TITLE: usize = 42;
const LINE: usize = 16;
/// A line under the title wraps at this many characters, which fit the script's narrowest layout.
const LINE_LENGTH: usize = 120;
/// The most lines that one text wraps to.
const MAX_WRAPS: usize = 4;
const FOOTER: usize = 30;
const ROW: usize = 18;
/// The advance of a character of the 12px monospace font, and the space on each side of a label.
const CHARACTER: f64 = 7.25;
const PADDING: f64 = 3.0;
/// Browsers slow down past these. The narrowest and the highest boxes are left out.
const MAX_BOXES: usize = 20_000;
const MAX_HEIGHT: usize = 1024;

/// The name of a box for time that may be its caller's own, or that of calls which were not recorded.
pub const UNKNOWN: &str = "[unknown]";

/// What a flame graph shows besides a profile's paths.
#[derive(Default)]
pub struct Annotations {
    /// Lines under the title: what was profiled, and how to read the picture.
    pub notes: Vec<String>,
    /// Lines after those, which stand out.
    pub warnings: Vec<String>,
    /// By the index of the path. A path past the end has the colour of its name.
    pub marks: Vec<Mark>,
}

/// How one box is set apart.
pub struct Mark {
    /// Red, green and blue.
    pub colour: [u8; 3],
    /// What its tooltip says after the figures.
    pub text: String,
}

struct Frame<'a> {
    name: &'a str,
    /// The row, and the path's index. `None` for the bottom box, and for merged paths.
    function: Option<(&'a Row, usize)>,
    depth: usize,
    start: u64,
    nanos: u64,
}

impl Profile {
    /// The flame graph, as the text of a self-contained SVG file: one box for each call path, above
    /// its caller and as wide as its total time. In a browser, click a box to zoom, or search.
    pub fn flame_graph(&self) -> String {
        let mut annotations = Annotations::default();
        if let Origin::Timers(run) = &self.origin {
            annotations.notes.push(command_line(&run.command));
            annotations.warnings.extend(footer::distortion(self));
            annotations.warnings.extend(footer::limits(run));
        }
        self.annotated_flame_graph(&annotations)
    }

    #[doc(hidden)]
    pub fn annotated_flame_graph(&self, annotations: &Annotations) -> String {
        let mut frames = self.frames();
        let all = frames.len();
        frames.retain(|frame| frame.depth <= MAX_HEIGHT);
        if frames.len() > MAX_BOXES {
            // A caller is never narrower than its callee, so no box loses its caller.
            frames.sort_by_key(|frame| (Reverse(frame.nanos), frame.depth));
            frames.truncate(MAX_BOXES);
        }
        let mut summary = format!(
            "{} in {}; shares are of {}",
            self.origin.format(frames[0].nanos),
            counted(
                self.rows.iter().filter(|it| it.name != UNKNOWN).count() as u64,
                "function"
            ),
            self.origin.format(self.denominator),
        );
        if frames.len() < all {
            let hidden = counted((all - frames.len()) as u64, "path");
            summary += &format!("; {hidden} too narrow or too deep to draw");
        }

        let top = frames.iter().map(|frame| frame.depth).max().unwrap_or(0);
        let (heading, header) = heading(annotations, &summary);
        let height = header + (top + 1) * ROW + FOOTER;
        let mut boxes = String::new();
        for frame in &frames {
            let y = header + (top - frame.depth) * ROW;
            self.draw(&mut boxes, frame, y, frames[0].nanos, &annotations.marks);
        }
        format!(
            include_str!("flame.svg.in"),
            width = WIDTH,
            height = height,
            aspect = 100.0 * height as f64 / WIDTH,
            margin = MARGIN,
            search = WIDTH - MARGIN - 240.0,
            status = height - 10,
            character = CHARACTER,
            padding = PADDING,
            denominator = self.denominator,
            heading = heading,
            boxes = boxes,
            script = include_str!("flame.js"),
        )
    }

    /// Every box, the bottom one first. Callees are sorted by name.
    fn frames(&self) -> Vec<Frame<'_>> {
        let slot = |parent: Option<usize>| parent.map_or(0, |index| index + 1);
        let mut callees = vec![Vec::new(); self.paths.len() + 1];
        for (index, path) in self.paths.iter().enumerate() {
            if let Some(row) = self.rows.get(path.row) {
                callees[slot(path.parent)].push((row, index));
            }
        }
        let sum = |paths: &[(&Row, usize)]| {
            let totals = paths.iter().map(|&(_, index)| self.paths[index].total);
            totals.fold(0, u64::saturating_add)
        };
        let bottom = Frame {
            name: "all",
            function: None,
            depth: 0,
            start: 0,
            nanos: sum(&callees[0]).max(self.self_nanos()),
        };
        // What the paths do not account for was in outermost calls that have no path. Less than a
        // thousandth is rounding.
        let pathless = Some(bottom.nanos - sum(&callees[0])).filter(|&it| it > bottom.nanos / 1000);
        let mut frames = Vec::new();
        let mut pending = vec![(bottom, 0, pathless.unwrap_or(0))];
        while let Some((frame, slot, merged)) = pending.pop() {
            let mut start = frame.start;
            let mut above = |name, function, nanos: u64| {
                let callee = Frame {
                    name,
                    function,
                    depth: frame.depth + 1,
                    start,
                    nanos,
                };
                start = start.saturating_add(nanos);
                callee
            };
            callees[slot].sort_by_key(|(row, _)| (&row.name, &row.file, row.line));
            for &(row, index) in &callees[slot] {
                let path = &self.paths[index];
                let callee = above(&row.name, Some((row, index)), path.total);
                pending.push((callee, index + 1, path.merged));
            }
            let merged = (merged > 0).then(|| above("(merged paths)", None, merged));
            frames.push(frame);
            frames.extend(merged);
        }
        frames
    }

    fn draw(&self, svg: &mut String, frame: &Frame, y: usize, whole: u64, marks: &[Mark]) {
        let (depth, start, nanos) = (frame.depth, frame.start, frame.nanos);
        let span = WIDTH - 2.0 * MARGIN;
        let scale = span / whole.max(1) as f64;
        let x = MARGIN + start as f64 * scale;
        let width = if depth == 0 {
            span
        } else {
            nanos as f64 * scale
        };

        let name = printable(frame.name);
        let mut tooltip = format!("{name}\n{}", self.origin.format(nanos));
        if let Some((_, path)) = frame.function
            && !matches!(self.origin, Origin::Samples | Origin::Heap)
            && frame.name != UNKNOWN
        {
            tooltip += &format!(", {}", counted(self.paths[path].calls, "call"));
        }
        tooltip += &format!(", {}", share(nanos, self.denominator));
        let mark = frame.function.and_then(|(_, path)| marks.get(path));
        if let Some(mark) = mark {
            tooltip += &format!("; {}", printable(&mark.text));
        }
        if let Some(location) = frame.function.and_then(|(row, _)| row.location()) {
            tooltip += &format!("\n{}", printable(&location));
        }
        let [red, green, blue] = match (mark, frame.function) {
            (Some(mark), _) => mark.colour,
            (None, Some(_)) if frame.name != UNKNOWN => colour(frame.name),
            (None, _) => [0xd4, 0xd0, 0xc8],
        };
        let _ = writeln!(
            svg,
            r##"<g class="box" data-depth="{depth}" data-start="{start}" data-nanos="{nanos}"><title>{}</title><rect x="{x:.2}" y="{y}" width="{width:.2}" height="{}" rx="2" fill="#{red:02x}{green:02x}{blue:02x}"/><text x="{:.2}" y="{}">{}</text></g>"##,
            escape(&tooltip),
            ROW - 1,
            x + PADDING,
            y + ROW - 5,
            escape(&fit(&name, width)),
        );
    }
}

/// The lines under the title, and the height at which the boxes start.
fn heading(annotations: &Annotations, summary: &str) -> (String, usize) {
    let (mut svg, mut y) = (String::new(), TITLE);
    let mut add = |class: &str, text: &str| {
        let text = printable(text);
        let mut rest = &*text;
        for wraps in 1..=MAX_WRAPS {
            if rest.is_empty() {
                break;
            }
            let end = rest.char_indices().nth(LINE_LENGTH);
            let end = end.map_or(rest.len(), |(end, _)| {
                rest[..end].rfind(' ').map_or(end, |it| it + 1)
            });
            let line;
            (line, rest) = rest.split_at(end);
            let is_cut = wraps == MAX_WRAPS && !rest.is_empty();
            let (line, more) = (escape(line), if is_cut { "…" } else { "" });
            let _ = writeln!(
                svg,
                r#"<text class="{class}" x="{MARGIN}" y="{y}">{line}{more}</text>"#
            );
            y += LINE;
        }
    };
    for note in &annotations.notes {
        add("note", note);
    }
    add("note", summary);
    for warning in &annotations.warnings {
        add("warning", warning);
    }
    (svg, y)
}

/// As much of a name as fits in a box. Of a path, the function's own name goes last. The script does the same after a zoom.
fn fit(name: &str, width: f64) -> String {
    let room = ((width - 2.0 * PADDING) / CHARACTER) as usize;
    // Wide scripts and emoji take two cells.
    let cells = |text: &str| {
        text.chars()
            .map(|c| 1 + usize::from(c >= '\u{2e80}'))
            .sum::<usize>()
    };
    if cells(name) <= room {
        return name.to_owned();
    }
    let function = name.trim_end_matches("::{{closure}}");
    let tails = function.match_indices("::").map(|(at, _)| &name[at + 2..]);
    if let Some(tail) = tails.clone().find(|tail| cells(tail) < room) {
        return format!("…{tail}");
    }
    let own = tails.last().unwrap_or(name);
    if cells(own) <= room {
        return own.to_owned();
    }
    let starts = own
        .char_indices()
        .map(|(at, _)| &own[..at])
        .take_while(|it| cells(it) < room);
    starts
        .last()
        .filter(|_| room >= 3)
        .map_or(String::new(), |it| format!("{it}…"))
}

/// A warm colour that depends only on the name, so that a function looks the same everywhere.
fn colour(name: &str) -> [u8; 3] {
    let mix = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let hash = name.bytes().fold(0x811c_9dc5, mix);
    let (green, blue) = (135 + (hash >> 8) % 85, 65 + (hash >> 20) % 45);
    [0xf8, green as u8, blue as u8]
}

fn escape(text: &str) -> String {
    let text = text.replace('&', "&amp;");
    text.replace('<', "&lt;").replace('>', "&gt;")
}
