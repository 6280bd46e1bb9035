//! A buffer of parts, against a plain list.

use super::part::{Arg, PartBuffer, Value};
use super::ring::words::Cursor;
use super::slot::{SLOT_BYTES, part, part_slots};
use crate::sync::AtomicU64;

#[test]
fn a_buffer_writes_the_records_that_it_counts_and_each_text_whole() {
    let mut rng = fastrand::Rng::with_seed(8);
    let letters = String::from_iter((0..200).map(|_| rng.alphanumeric()));
    let (mut buffer, mut expected) = (PartBuffer::new(), Vec::<(&str, Option<&str>)>::new());
    for _ in 0..3000 {
        let key = ["a", "b", "c", "d"][rng.usize(..4)];
        let text = (rng.u8(..4) > 0).then(|| &letters[rng.usize(..9)..][..rng.usize(..90)]);
        let mut change = PartBuffer::new();
        change.push(Arg(
            key,
            text.map_or(Value::Words(part::UINT, [7, 0]), |text| {
                Value::Bytes(part::STR, text.as_bytes())
            }),
        ));
        buffer.update(&change);
        match expected.iter_mut().find(|known| known.0 == key) {
            Some(known) => known.1 = text,
            None => expected.push((key, text)),
        }

        let records = Vec::from_iter((0..20).map(|_| [1; 4].map(AtomicU64::new)));
        let mut cursor = Cursor::new(&records, 0);
        buffer.write(&mut cursor);
        assert_eq!(cursor.index, buffer.slots());
        let words = records
            .iter()
            .flatten()
            .map(|word| word.load(crate::sync::Ordering::Relaxed));
        let bytes = Vec::from_iter(words.flat_map(u64::to_le_bytes));
        let mut rest = &bytes[..];
        for (_, text) in &expected {
            let mut value = text.map_or(vec![7], |text| text.into());
            value.resize(part_slots(value.len()) * SLOT_BYTES - 16, 0);
            assert_eq!(rest.split_off(..16 + value.len()).unwrap()[16..], value);
        }
    }
}
