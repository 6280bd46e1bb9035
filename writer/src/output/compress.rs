//! Gzips closed segments on a thread of its own. A live file is never compressed: Perfetto loads
//! nothing from a cut gzip.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

use flate2::Compression;
use flate2::write::GzEncoder;

use super::{Access, GuardedFile, Series, path_error};
use crate::{Status, lock};

/// How much is compressed between two signs of progress.
const STEP_BYTES: u64 = 1 << 20;
const READ_BYTES: usize = 64 << 10;

#[derive(Clone)]
struct Shared {
    series: Series,
    /// The segments that have not been deleted.
    kept: Arc<Mutex<VecDeque<u64>>>,
    status: Arc<Status>,
}

pub(super) struct Compressor {
    shared: Shared,
    /// Started with the first segment.
    worker: Option<(Sender<u64>, Receiver<io::Result<()>>)>,
}

impl Compressor {
    pub fn new(series: &Series, kept: &Arc<Mutex<VecDeque<u64>>>, status: &Arc<Status>) -> Self {
        let shared = Shared {
            series: series.clone(),
            kept: Arc::clone(kept),
            status: Arc::clone(status),
        };
        Self {
            shared,
            worker: None,
        }
    }

    pub fn add(&mut self, number: u64) -> io::Result<()> {
        if self.worker.is_none() {
            let (queue, numbers) = channel();
            let shared = self.shared.clone();
            let work = move || {
                let outcomes = numbers.iter().map(|number| shared.compress(number));
                #[allow(clippy::manual_try_fold, reason = "one failure must not stop the rest")]
                outcomes.fold(Ok(()), Result::and)
            };
            self.worker = Some((queue, self.shared.status.spawn(c"ringtrace-gzip", work)?));
        }
        if let Some((queue, _)) = &self.worker {
            let _ = queue.send(number);
        }
        Ok(())
    }

    /// Waits for the queue to empty.
    pub fn finish(&mut self) -> io::Result<()> {
        self.worker.take().map_or(Ok(()), |(queue, worker)| {
            drop(queue);
            worker
                .recv()
                .unwrap_or_else(|_| Err(io::Error::other("the gzip thread panicked")))
        })
    }
}

impl Shared {
    /// The original goes only once its replacement is whole.
    fn compress(&self, number: u64) -> io::Result<()> {
        let [plain, packed, partial] =
            super::series::ENDINGS.map(|ending| self.series.member(number, ending));
        let written = self.gzip(&plain, &partial);
        let kept = lock(&self.kept);
        // Rotation or the user may have deleted it meanwhile.
        let outcome = if kept.contains(&number) && plain.exists() {
            written
                .and_then(|()| fs::rename(&partial, &packed))
                .and_then(|()| fs::remove_file(&plain))
        } else {
            Ok(())
        };
        drop(kept);
        let _ = fs::remove_file(&partial);
        outcome
            .map_err(|error| path_error("compress", &plain, &error))
            .inspect_err(|error| self.status.fail(error))
    }

    fn gzip(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut from = GuardedFile::new(File::open(from)?)?;
        let to = GuardedFile::new(Access::of(&from.metadata()?).create_new(to)?)?;
        let mut encoder = GzEncoder::new(to, Compression::fast());
        while io::copy(
            &mut BufReader::with_capacity(READ_BYTES, (&mut from).take(STEP_BYTES)),
            &mut encoder,
        )? > 0
        {
            self.status.progress.add(1);
        }
        encoder.finish().map(drop)
    }
}
