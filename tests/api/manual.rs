//! The manual's links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use crate::common::listing;

fn has_heading(page: &Path, anchor: &str) -> bool {
    let text = fs::read_to_string(page).unwrap().to_lowercase();
    let mut headings = text
        .lines()
        .filter_map(|it| it.split_once("# ").filter(|_| it.starts_with('#')));
    headings.any(|(_, title)| {
        let kept = title
            .chars()
            .filter(|it| it.is_alphanumeric() || " -".contains(*it));
        String::from_iter(kept).replace(' ', "-") == anchor
    })
}

#[test]
fn every_link_has_its_file_and_its_heading_and_the_readme_lists_every_page() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let readme = fs::read_to_string(root.join("README.md")).unwrap();
    let mut pages = vec![root.join("README.md"), root.join("CHANGELOG.md")];
    for name in listing(root.join("docs"))
        .iter()
        .filter(|it| it.ends_with(".md"))
    {
        assert!(readme.contains(&format!("(docs/{name})")), "{name}");
        pages.push(root.join("docs").join(name));
    }
    let mut broken = Vec::new();
    for page in &pages {
        let text = fs::read_to_string(page).unwrap();
        let links = text
            .split("](")
            .skip(1)
            .filter_map(|it| Some(it.split_once(')')?.0));
        for link in links.filter(|it| !it.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target: PathBuf = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            if !target.exists() || !anchor.is_empty() && !has_heading(&target, anchor) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
