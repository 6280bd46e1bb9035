//! Reads from a call instruction where it goes.

use std::collections::HashMap;

use object::{Object, RelocationTarget};

use crate::binary::{Binary, Elf};

pub struct Callees {
    /// The pointers into the binary that the loader fills in, by their own address.
    pointers: HashMap<u64, u64>,
}

impl Callees {
    pub fn new(binary: &Binary, elf: Option<&Elf<'_>>) -> Self {
        let relocations = elf
            .and_then(|it| it.dynamic_relocations())
            .into_iter()
            .flatten();
        let relative = relocations
            .filter(|(at, _)| binary.offset_table.contains(at))
            .filter(|(_, it)| it.target() == RelocationTarget::Absolute && it.addend() != 0);
        let pointers = relative
            .map(|(at, it)| (at, it.addend().cast_unsigned()))
            .collect();
        Self { pointers }
    }

    /// The target of a call whose last byte is at `address`, unless that is in a register or a variable.
    pub fn of_call_ending_at(&self, binary: &Binary, address: u64) -> Option<u64> {
        let [first, second, distance @ ..] = binary.bytes_at::<6>(address.checked_sub(5)?)?;
        let target = (address + 1).wrapping_add_signed(i32::from_le_bytes(distance).into());
        match [first, second] {
            [_, 0xe8] => Some(target),
            [0xff, 0x15] if binary.offset_table.contains(&target) => {
                let stored = || binary.bytes_at(target).map(u64::from_le_bytes);
                self.pointers.get(&target).copied().or_else(stored)
            }
            _ => None,
        }
    }
}
