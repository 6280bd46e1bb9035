//! The results as a Markdown table.

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    /// Of CPU times. The highest is the worst.
    Ratio,
    /// The lowest is the worst.
    Overlap,
}

/// A figure for each program, or None where the profiler failed.
pub struct Column {
    pub heading: String,
    pub unit: Unit,
    pub figures: Vec<Option<f64>>,
}

impl Column {
    /// Its figures, their geometric mean and the worst. Those two are marked if a figure is missing.
    fn cells(&self) -> Vec<String> {
        let known = || self.figures.iter().flatten().copied();
        let count = known().count();
        let mean = (count > 0).then(|| (known().map(f64::ln).sum::<f64>() / count as f64).exp());
        let (worst, suffix) = match self.unit {
            Unit::Seconds => (None, " s"),
            Unit::Ratio => (known().reduce(f64::max), "×"),
            Unit::Overlap => (known().reduce(f64::min), ""),
        };
        let cell = |figure: Option<f64>, note: &str| {
            figure.map_or("-".into(), |figure| format!("{figure:.2}{suffix}{note}"))
        };
        let note = if count < self.figures.len() {
            format!(" (of {count})")
        } else {
            String::new()
        };
        let figures = self.figures.iter().map(|figure| cell(*figure, ""));
        figures
            .chain([cell(mean, &note), cell(worst, &note)])
            .collect()
    }
}

pub fn print(programs: &[&str], columns: &[Column]) {
    let headings = Vec::from_iter(columns.iter().map(|column| &*column.heading));
    println!("| Program | {} |", headings.join(" | "));
    println!("|---|{}", "--:|".repeat(columns.len()));
    let cells = Vec::from_iter(columns.iter().map(Column::cells));
    for (index, label) in programs
        .iter()
        .chain(&["Geometric mean", "Worst"])
        .enumerate()
    {
        let row = Vec::from_iter(cells.iter().map(|column| &*column[index]));
        println!("| {label} | {} |", row.join(" | "));
    }
}
