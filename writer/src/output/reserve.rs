//! Room that is set aside on a trace's disk, so that a stream that ends on a full one can still mark its losses.

use std::fs;
use std::path::Path;

use super::locked::create_beside;
use super::{Access, GuardedFile};

/// A header, and markers for about a hundred threads.
static ROOM: [u8; 16 << 10] = [0; 16 << 10];

/// A file without a name. Dropping it frees its blocks.
pub(crate) struct Reserve(GuardedFile);

impl Reserve {
    pub fn beside(path: &Path) -> Option<Self> {
        let (file, name) = create_beside(path, Access::default()).ok()?;
        fs::remove_file(&name).ok()?;
        // Where Windows keeps the name for as long as the file is open, it would lie around.
        if !matches!(name.try_exists(), Ok(false)) {
            return None;
        }
        file.write_at(&ROOM, 0).ok().map(|()| Self(file))
    }
}

impl Drop for Reserve {
    fn drop(&mut self) {
        // Closing is not enough: a forked child has it open too.
        let _ = self.0.set_len(0);
    }
}
