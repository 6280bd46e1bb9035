//! The wall-clock anchor that other tools put in a key beside the events.

use super::event::Member;
use super::field::Field;
use super::json::Json;

#[derive(Default)]
pub struct AnchorKey {
    /// The Unix time of `ts` 0.
    pub unix_nanos: Option<i64>,
    /// The nanoseconds in the present key's unit.
    unit: Option<i64>,
}

/// The first is clang's; the second is viztracer's and PyTorch's.
fn unit(key: &[u8]) -> Option<i64> {
    match key {
        b"beginningOfTime" => Some(1000),
        b"baseTimeNanoseconds" => Some(1),
        _ => None,
    }
}

impl AnchorKey {
    pub fn is_one(key: &[u8]) -> bool {
        unit(key).is_some()
    }

    /// Returns whether the present key holds nothing but the anchor.
    pub fn take(&mut self, member: Member<'_>) -> bool {
        let unit = |key: Json<'_>| unit(key.unquoted());
        match member {
            Member::Key(key, _) => self.unit = unit(key),
            Member::Item(key, value) => {
                if let Some(unit) = key.map_or(self.unit, unit) {
                    let time = Field::Json(value).scaled(0);
                    self.unix_nanos = time.and_then(|time| time.checked_mul(unit));
                }
            }
        }
        self.unit.is_some()
    }
}
