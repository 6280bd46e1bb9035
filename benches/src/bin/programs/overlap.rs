//! Self time by workspace function, and how far a profile agrees with the reference.

use std::collections::HashMap;
use std::path::Path;

/// A function of the workspace, as every tool can name it. Tools spell paths and generic arguments
/// differently, and agree on where a function is declared. The last part of its name tells apart those that
/// one macro or derive declares on one line.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Function {
    file: String,
    line: u64,
    name: String,
}

const CLOSURE: &str = "{closure}";

impl Function {
    /// None unless `file`, which may be relative to it, is in the workspace at `root`.
    pub fn new(root: &Path, file: &str, line: u64, name: &str) -> Option<Self> {
        let path = root.join(file);
        let mut file = path.strip_prefix(root).ok()?.to_str()?;
        if let Some(built) = file.strip_prefix("target/") {
            // A build script's folder is `build/PACKAGE-HASH/out`, with another hash in each build.
            let (folder, generated) = built.split_once("/build/")?.1.split_once("/out/")?;
            let package = folder.rsplit_once('-')?.0;
            let is_own = root.file_name()?.to_str()?.rsplit_once('-')?.0 == package;
            file = is_own.then_some(generated)?;
        }
        (!file.is_empty()).then(|| Self {
            file: file.into(),
            line,
            ..Self::named(name)
        })
    }

    /// A function of which only the name is known.
    pub fn named(path: &str) -> Self {
        let name = path.rsplit("::").next().unwrap_or(path);
        let name = if name.starts_with('{') { CLOSURE } else { name };
        Self {
            file: String::new(),
            line: 0,
            name: name.into(),
        }
    }
}

/// What a piece of time counts for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Owner {
    Function(Function),
    /// A profiler may give the kernel's time a row of its own.
    Kernel,
    /// No function of the workspace is on the stack.
    Outside,
}

/// One sample of a stack.
pub struct Sample {
    pub in_kernel: bool,
    /// Those of the workspace, innermost first, with the inlined ones.
    pub functions: Vec<Function>,
}

impl Sample {
    pub fn owner(&self) -> Owner {
        (self.functions.first().cloned()).map_or(Owner::Outside, Owner::Function)
    }

    /// Its owner for a profiler that knows functions only by name, and no closures.
    fn owner_by_name(&self) -> Owner {
        let function = self.functions.iter().find(|it| it.name != CLOSURE);
        function.map_or(Owner::Outside, |it| {
            Owner::Function(Function::named(&it.name))
        })
    }
}

/// Self time in any one unit, which may be pooled over runs.
#[derive(Default)]
pub struct SelfTimes(HashMap<Owner, f64>);

impl SelfTimes {
    pub fn add(&mut self, owner: Owner, time: f64) {
        *self.0.entry(owner).or_default() += time;
    }

    /// The sum over functions of the smaller of its share here and in the `reference`.
    pub fn overlap(&self, reference: &[Sample]) -> f64 {
        let is_named_only =
            |owner: &Owner| matches!(owner, Owner::Function(it) if it.file.is_empty());
        if self.0.keys().any(is_named_only) {
            return self.overlap_by(reference, Sample::owner_by_name);
        }
        // The kernel's time may count for the function that caused it, or have a row. Either is right.
        let kernel_apart = |sample: &Sample| match sample.in_kernel {
            true => Owner::Kernel,
            false => sample.owner(),
        };
        (self.overlap_by(reference, Sample::owner)).max(self.overlap_by(reference, kernel_apart))
    }

    fn overlap_by(&self, samples: &[Sample], owner: impl Fn(&Sample) -> Owner) -> f64 {
        let mut reference = Self::default();
        for sample in samples {
            reference.add(owner(sample), 1.0 / samples.len() as f64);
        }
        let total: f64 = self.0.values().sum();
        let smaller = |(owner, time): (_, &f64)| Some((time / total).min(*reference.0.get(owner)?));
        self.0
            .iter()
            .filter(|(_, time)| **time > 0.0)
            .filter_map(smaller)
            .sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn function(file: &str, name: &str) -> Option<Function> {
        Function::new("/w/my-app-1.0.0".as_ref(), file, 7, name)
    }

    #[test]
    fn two_spellings_of_a_function_match() {
        let closure = function("src/a.rs", "app::main::{{closure}}");
        assert!(
            closure.is_some() && closure == function("/w/my-app-1.0.0/src/a.rs", "{closure#1}")
        );
        let generated = function("target/release/build/my-app-1f/out/g.rs", "fmt");
        let again = "target/other/release/build/my-app-2e/out/g.rs";
        assert!(generated.is_some() && generated == function(again, "<app::A as fmt::Debug>::fmt"));
        for file in ["", "/rustc/a.rs", "target/release/build/dep-1f/out/g.rs"] {
            assert!(function(file, "f").is_none(), "{file}");
        }
    }

    #[test]
    fn the_overlap_adds_the_smaller_shares() {
        let [a, b] = ["a", "b"].map(|name| function("src/a.rs", name).unwrap());
        let reference =
            [(false, &a), (false, &a), (false, &b), (true, &b)].map(|(in_kernel, it)| Sample {
                in_kernel,
                functions: vec![it.clone()],
            });
        let mut times = SelfTimes::default();
        times.add(Owner::Function(a), 10.0);
        times.add(Owner::Function(b), 30.0);
        assert_eq!(times.overlap(&reference), 0.75);
        times.add(Owner::Kernel, 40.0);
        assert_eq!(times.overlap(&reference), 0.625);
    }
}
