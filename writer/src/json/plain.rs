//! The fast way to write a closed span with a static name: nearly all of its line is copied from caches.

use super::spell::{self, SEPARATOR, open_object};
use crate::Buffer;

/// Cached line starts. Each name may sit in either of two neighbouring places.
const STARTS: usize = 512;
const START_BYTES: usize = 192;
const SHORT_START: usize = 80;
const MIDDLE_BYTES: usize = 32;
/// Room for the longest line, and for whole-block copies at any offset that fits a `u8`.
const WINDOW: usize = 640;

/// A line from its separator to `"tid":`.
#[derive(Clone, Debug)]
struct Start {
    /// The addresses and lengths of the name and the category.
    key: [usize; 4],
    /// 0 where the text is too long to cache.
    len: u8,
    bytes: [u8; START_BYTES],
}

/// A line from the value of `tid` to the whole milliseconds of `ts`.
#[derive(Debug, Default)]
struct Middle {
    tid: u32,
    millis_nanos: u64,
    /// How far past `millis_nanos` it holds: a millisecond, or 0 before the first use.
    reach: u64,
    len: u8,
    bytes: [u8; MIDDLE_BYTES],
}

/// Each is boxed, so that a few names take little memory.
type Starts = [Option<Box<Start>>; STARTS];

#[derive(Debug)]
pub(super) struct PlainSpans {
    pid: u32,
    starts: Box<Starts>,
    middle: Middle,
}

impl PlainSpans {
    pub fn new(pid: u32) -> Self {
        Self {
            pid,
            starts: Box::new([const { None }; STARTS]),
            middle: Middle::default(),
        }
    }

    /// Writes the line, without arguments. Returns false, having written nothing, if it cannot.
    #[inline(always)]
    pub fn write(
        &mut self,
        out: &mut Buffer,
        name: &'static str,
        cat: &'static str,
        tid: u32,
        ts: u64,
        dur: u64,
    ) -> bool {
        let key = key_of(name, cat);
        let hash = ((key[0] ^ key[2]) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = (hash >> (64 - STARTS.ilog2())) as usize;
        let start = match &self.starts[slot] {
            Some(start) if same(&start.key, &key) => start,
            _ => cache_start(&mut self.starts, slot, self.pid, name, cat),
        };
        let middle = &mut self.middle;
        let stale = middle.tid != tid || ts.wrapping_sub(middle.millis_nanos) >= middle.reach;
        if start.len == 0 || (stale && !middle.refresh(tid, ts)) {
            return false;
        }

        let line = out.spare::<WINDOW>();
        line[..SHORT_START].copy_from_slice(&start.bytes[..SHORT_START]);
        let mut at = usize::from(start.len);
        if at > SHORT_START {
            line[SHORT_START..START_BYTES].copy_from_slice(&start.bytes[SHORT_START..]);
        }
        line[at..at + MIDDLE_BYTES].copy_from_slice(&middle.bytes);
        at += usize::from(middle.len);
        let rest = (ts - middle.millis_nanos) as u32;
        line[at..at + 4].copy_from_slice(&spell::triple(rest / 1000));
        line[at + 4..at + 8].copy_from_slice(&spell::triple(rest % 1000));
        line[at + 7..at + 23].copy_from_slice(br#","dur":0.000}   "#);
        if dur < 10_000 {
            let (micros, nanos) = (dur as u32 / 1000, dur as u32 % 1000);
            line[at + 14] = b'0' + micros as u8;
            line[at + 16..at + 19].copy_from_slice(&spell::triple(nanos)[..3]);
            out.advance(at + 20);
        } else {
            out.advance(at + 14);
            finish_long(out, dur);
        }
        true
    }
}

#[inline(never)]
fn finish_long(out: &mut Buffer, dur: u64) {
    spell::micros(out, dur);
    out.put(b"}");
}

#[inline(always)]
fn key_of(name: &str, cat: &str) -> [usize; 4] {
    [
        name.as_ptr().addr(),
        name.len(),
        cat.as_ptr().addr(),
        cat.len(),
    ]
}

#[cold]
#[inline(never)]
fn cache_start<'a>(
    starts: &'a mut Starts,
    slot: usize,
    pid: u32,
    name: &str,
    cat: &str,
) -> &'a Start {
    // The one that gives way moves next door, so two names that collide trade places cheaply.
    starts.swap(slot, slot ^ 1);
    let empty = || {
        Start {
            key: [0; 4],
            len: 0,
            bytes: [0; START_BYTES],
        }
        .into()
    };
    let (start, key) = (starts[slot].get_or_insert_with(empty), key_of(name, cat));
    if start.key != key {
        let mut text = Buffer::default();
        text.put(SEPARATOR);
        open_object(&mut text, name, cat, "X", pid);
        start.key = key;
        start.len = copy_if_it_fits(&mut start.bytes, &text);
    }
    start
}

impl Middle {
    /// False in the first millisecond, where the digits that follow would be leading zeroes.
    #[cold]
    fn refresh(&mut self, tid: u32, ts: u64) -> bool {
        let millis = ts / 1_000_000;
        if millis == 0 {
            return false;
        }
        let (mut first, mut second) = (itoa::Buffer::new(), itoa::Buffer::new());
        let mut len = 0;
        // At most 10 + 6 + 14 bytes.
        for piece in [first.format(tid), r#","ts":"#, second.format(millis)] {
            len += copy_if_it_fits(&mut self.bytes[usize::from(len)..], piece.as_bytes());
        }
        (self.tid, self.millis_nanos, self.reach, self.len) =
            (tid, millis * 1_000_000, 1_000_000, len);
        true
    }
}

/// Word by word: a vector compare would first have to spill the key, and wait for those stores.
#[inline(always)]
fn same(a: &[usize; 4], b: &[usize; 4]) -> bool {
    a[0] == b[0] && a[1] == b[1] && a[2] == b[2] && a[3] == b[3]
}

fn copy_if_it_fits(to: &mut [u8], text: &[u8]) -> u8 {
    to.get_mut(..text.len()).map_or(0, |to| {
        to.copy_from_slice(text);
        text.len() as u8
    })
}

#[cfg(test)]
mod tests {
    use crate::json::Encoder;
    use crate::{Buffer, Event, Kind, Text};

    #[test]
    fn it_writes_what_the_general_encoder_does() {
        let mut rng = fastrand::Rng::with_seed(2);
        let text: &'static str = "a\"b".repeat(100).leak();
        let mut encoder = Encoder::new(4321);
        let (mut tid, mut ts) = (1, 0);
        for _ in 0..20_000 {
            let (name, cat) = (
                &text[rng.usize(..30)..rng.usize(30..200)],
                &text[..rng.usize(..3)],
            );
            (tid, ts) = if rng.u8(..4) == 0 {
                (rng.u32(..), rng.u64(..) >> rng.u8(1..64))
            } else {
                (tid, ts + rng.u64(..400_000))
            };
            let span = Event::new(
                Kind::Span {
                    dur: rng.u64(..) >> rng.u8(30..64),
                    depth: 0,
                },
                tid,
                ts,
            );
            let (mut fast, mut general) = (Buffer::default(), Buffer::default());
            encoder.event(
                &mut fast,
                &Event {
                    name: Text::Static(name),
                    cat: Text::Static(cat),
                    ..span
                },
            );
            encoder.event(
                &mut general,
                &Event {
                    name: Text::Runtime(name),
                    cat: Text::Runtime(cat),
                    ..span
                },
            );
            assert_eq!(str::from_utf8(&fast), str::from_utf8(&general));
        }
    }
}
