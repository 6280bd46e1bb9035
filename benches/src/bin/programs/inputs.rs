//! Generated inputs, which depend only on the seed.

use std::path::Path;
use std::{fs, io};

use fastrand::Rng;

/// A word of one to three syllables, some of which are much more common than others.
fn word(rng: &mut Rng) -> String {
    const SYLLABLES: [&str; 12] = [
        "ta", "ren", "o", "mi", "sol", "ka", "ve", "dun", "li", "por", "esh", "qua",
    ];
    (0..rng.usize(1..=3))
        .map(|_| SYLLABLES[rng.usize(..12).min(rng.usize(..12))])
        .collect()
}

fn words(rng: &mut Rng, most: usize) -> String {
    Vec::from_iter((0..rng.usize(1..=most)).map(|_| word(rng))).join(" ")
}

/// Writes one piece after another until the file has `size` bytes.
fn fill(path: &Path, size: usize, mut piece: impl FnMut() -> String) -> io::Result<()> {
    let mut text = String::new();
    while text.len() < size {
        text += &piece();
    }
    fs::write(path, text)
}

pub fn prose(rng: &mut Rng, path: &Path) -> io::Result<()> {
    fill(path, 600_000, || words(rng, 14) + ".\n")
}

pub fn markdown(rng: &mut Rng, path: &Path) -> io::Result<()> {
    fill(path, 1_500_000, || {
        let [a, b, c] = [12, 3, 8].map(|most| words(rng, most));
        match rng.u8(..8) {
            0 => format!("## {b}\n\n"),
            1 => format!("- {a}\n- *{b}*\n  1. {c}\n\n"),
            2 => format!("```rust\n{a}\n{c}\n```\n\n"),
            3 => format!("> {a} & {b}\n> {c}\n\n"),
            4 => format!("| {b} | n |\n|---|--:|\n| {c} | `{b}` |\n\n"),
            5 => format!("{a} [{b}](/{}) {c}.\n\n", word(rng)),
            _ => format!("{a} **{b}** {c}\n{c} `{b}` _{a}_.\n\n"),
        }
    })
}

pub fn bytes(rng: &mut Rng, path: &Path) -> io::Result<()> {
    let mut bytes = vec![0; 40_000_000];
    rng.fill(&mut bytes);
    fs::write(path, bytes)
}

pub fn source_tree(rng: &mut Rng, path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)?;
    (0..300).try_for_each(|file| {
        let extension = ["rs", "c", "js"][file % 3];
        fill(&path.join(format!("{file}.{extension}")), 300_000, || {
            let (name, text) = (word(rng), words(rng, 8));
            match rng.u8(..6) {
                0 => format!("/* {text}\n   {text} */\n\n"),
                1 => format!("    {name}(\"{text}\"); // {name}\n"),
                2 => format!("// {text}\n"),
                _ => format!("    if ({name} < {}) {{ {name} += 1; }}\n", rng.u16(..)),
            }
        })
    })
}

pub fn toml(rng: &mut Rng, path: &Path) -> io::Result<()> {
    fill(path, 30_000_000, || {
        let (name, text, count) = (word(rng), words(rng, 12), rng.u32(..));
        let size = rng.f32();
        format!(
            "[[item]]\nname = \"{name}\"\ntext = '{text}'\ncounts = [{count}, 1, 2]\n\
             shape = {{ size = {size:.3}, open = true }}\n\n"
        )
    })
}

pub fn diff(rng: &mut Rng, path: &Path) -> io::Result<()> {
    fill(path, 30_000_000, || {
        let (name, line) = (word(rng), rng.u16(1..));
        let (mut old, mut new) = (String::new(), String::new());
        for _ in 0..4 {
            let [start, removed, added, end] = [6, 3, 3, 6].map(|most| words(rng, most));
            old += &format!("-{start}({removed}), {end};\n");
            new += &format!("+{start}({added}), {end};\n");
        }
        format!("--- a/{name}\n+++ b/{name}\n@@ -{line},5 +{line},5 @@\n {name}\n{old}{new}")
    })
}
