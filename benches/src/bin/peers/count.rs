//! Counts the closed spans in each tracer's file.

pub fn json(file: &[u8]) -> u64 {
    let text = str::from_utf8(file).unwrap();
    (text.matches(r#""ph":"X""#).count() + text.matches(r#""ph":"E""#).count()) as u64
}

pub fn lines(file: &[u8]) -> u64 {
    file.iter().filter(|&&byte| byte == b'\n').count() as u64
}

pub fn puffin(mut file: &[u8]) -> u64 {
    let frames = std::iter::from_fn(|| puffin::FrameData::read_next(&mut file).unwrap());
    frames.map(|frame| frame.meta().num_scopes as u64).sum()
}

/// After an 8-byte header come pages: a tag, a length, and that many bytes. Tag 0 holds 32-byte events.
pub fn measureme(file: &[u8]) -> u64 {
    let (mut rest, mut event_bytes) = (&file[8..], 0);
    while let Some((&[tag, a, b, c, d], after)) = rest.split_first_chunk() {
        let len = u32::from_le_bytes([a, b, c, d]);
        event_bytes += if tag == 0 { u64::from(len) } else { 0 };
        rest = &after[len as usize..];
    }
    event_bytes / 32
}

/// `Trace.packet.track_event.type` is `TYPE_SLICE_END`, also within `compressed_packets`.
pub fn perfetto(file: &[u8]) -> u64 {
    let inside = |message, number| fields(message).filter(move |field| field.0 == number);
    let types = inside(file, 1)
        .flat_map(|packet| inside(packet.2, 11))
        .flat_map(|event| inside(event.2, 9));
    let deflated = inside(file, 1)
        .flat_map(|packet| inside(packet.2, 50))
        .map(|deflated| {
            let mut packets = Vec::new();
            std::io::copy(
                &mut flate2::read::ZlibDecoder::new(deflated.2),
                &mut packets,
            )
            .unwrap();
            perfetto(&packets)
        });
    types.filter(|kind| kind.1 == 2).count() as u64 + deflated.sum::<u64>()
}

/// The calls of each name but the run's own.
pub fn hotpath(file: &[u8]) -> u64 {
    let report: serde_json::Value = serde_json::from_slice(file).unwrap();
    let rows = report["functions_timing"]["data"]
        .as_array()
        .unwrap()
        .iter();
    rows.filter(|row| row["name"] != "whole run")
        .map(|row| row["calls"].as_u64().unwrap())
        .sum()
}

/// Each field's number, and its integer or its bytes.
fn fields(mut message: &[u8]) -> impl Iterator<Item = (u64, u64, &[u8])> {
    fn varint(bytes: &mut &[u8]) -> Option<u64> {
        let digits = bytes.split_off(..=bytes.iter().position(|byte| byte & 0x80 == 0)?)?;
        Some(
            digits
                .iter()
                .rev()
                .fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)),
        )
    }
    std::iter::from_fn(move || {
        let key = varint(&mut message)?;
        let (value, len) = match key & 7 {
            0 => (varint(&mut message)?, 0),
            1 => (0, 8),
            2 => (0, varint(&mut message)?),
            _ => (0, 4),
        };
        Some((key >> 3, value, message.split_off(..len as usize)?))
    })
}
