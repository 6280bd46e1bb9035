//! The names of a rotating stream's files.

use std::path::{Path, PathBuf};

/// For `dir/trace.000012.json.gz`: `dir/trace` and 12.
pub fn segment(path: &Path) -> Option<(&str, u64)> {
    let mut stem = path.to_str()?;
    loop {
        let extension;
        (stem, extension) = stem.rsplit_once('.')?;
        if extension.contains(std::path::is_separator) {
            return None;
        }
        if let (Ok(number), 6..) = (extension.parse(), extension.len()) {
            return Some((stem, number));
        }
    }
}

/// The later segments of `path`'s series that are on disk, compressed or not, in their order.
pub fn segments_after(path: &Path) -> Vec<PathBuf> {
    fn parts(path: &Path) -> Option<(u64, (&str, &str))> {
        let (stem, number) = segment(path)?;
        let rest = path.to_str()?[stem.len() + 1..].trim_start_matches(char::is_numeric);
        Some((number, (stem, rest.strip_suffix(".gz").unwrap_or(rest))))
    }
    let Some((own, series)) = parts(path) else {
        return Vec::new();
    };
    let listing = path.with_file_name(".").read_dir().into_iter().flatten();
    let later = listing.flatten().filter_map(|entry| {
        let other = path.with_file_name(entry.file_name());
        let (number, _) = parts(&other).filter(|it| it.0 > own && it.1 == series)?;
        Some((number, other))
    });
    let mut later = Vec::from_iter(later);
    later.sort();
    later.into_iter().map(|(_, path)| path).collect()
}
