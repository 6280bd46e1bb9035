//! The category filter, which is applied at the call site.

use std::ptr;

use crate::gate::{self, FILTER, SPARE, TRACE};
use crate::os::PerProcess;
use crate::site::Site;
use crate::sync::statics::AtomicPtr;
use crate::sync::{Mutex, Ordering, lock};

/// Null, or a filter that is never freed, so that call sites can read it without a lock.
static CURRENT: AtomicPtr<Filter> = AtomicPtr::new(ptr::null_mut());
/// Every filter that was ever set. Setting one again costs no more memory.
static KNOWN: PerProcess<Mutex<Vec<&'static Filter>>> = PerProcess::new(Mutex::default);

/// A parsed list such as `io,db,-db.pool`: each name, and whether it is kept.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Filter(Vec<(String, bool)>);

impl Filter {
    pub fn parse(list: &str) -> Result<Self, String> {
        let mut rules: Vec<(String, bool)> = Vec::new();
        for item in list
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
        {
            let (name, keep) = item
                .strip_prefix('-')
                .map_or((item, true), |name| (name.trim(), false));
            if name.is_empty() || name.contains('*') {
                return Err(format!(
                    "{item:?} is not a category: give a name, which covers its children"
                ));
            }
            if rules.iter().any(|rule| rule.0 == name && rule.1 != keep) {
                return Err(format!("the category {name:?} is both kept and left out"));
            }
            rules.push((name.to_owned(), keep));
        }
        Ok(Self(rules))
    }

    /// The longest name that matches decides. With no match, a list of only exclusions keeps it.
    fn keeps(&self, cat: &str) -> bool {
        let covers = |name: &str| {
            cat.strip_prefix(name).is_some_and(|rest| {
                rest.is_empty() || rest.starts_with('.') || rest.starts_with("::")
            })
        };
        let nearest = self
            .0
            .iter()
            .filter(|rule| covers(&rule.0))
            .max_by_key(|rule| rule.0.len());
        cat.is_empty() || nearest.map_or_else(|| self.0.iter().all(|rule| !rule.1), |rule| rule.1)
    }

    /// Makes this the filter of every call site.
    pub fn install(self) {
        if self.0.is_empty() {
            return remove();
        }
        let mut known = lock(KNOWN.get());
        let filter = known
            .iter()
            .copied()
            .find(|known| **known == self)
            .unwrap_or_else(|| {
                let leaked = &*Box::leak(Box::new(self));
                known.push(leaked);
                leaked
            });
        // Release: the filter's content, for a thread that loads the pointer.
        CURRENT.store(ptr::from_ref(filter).cast_mut(), Ordering::Release);
        gate::next_epoch();
        gate::set(FILTER, true);
    }
}

/// Lets every category pass. Async-signal-safe.
pub(crate) fn remove() {
    gate::set(FILTER, false);
}

fn keeps(cat: &str) -> bool {
    // SAFETY: null, or a leaked filter that is never changed.
    unsafe { CURRENT.load(Ordering::Acquire).as_ref() }.is_none_or(|filter| filter.keeps(cat))
}

/// Whether an event of this category is to be recorded now. For categories known only at run time.
#[inline]
pub(crate) fn traces(cat: &str) -> bool {
    let gate = gate::load();
    gate & TRACE != 0 && (gate & FILTER == 0 || keeps(cat))
}

impl Site {
    /// The gate word as this site sees it: without `TRACE` if its category is turned away.
    #[inline(always)]
    pub(crate) fn gate(&self) -> u32 {
        let Some(gate) = gate::if_open() else {
            return 0;
        };
        if gate & FILTER == 0 {
            return gate;
        }
        // Relaxed: the verdict names the gate word that it was reached under.
        match self.verdict.load(Ordering::Relaxed) ^ gate {
            0 => gate & !TRACE,
            SPARE => gate,
            _ => self.judge(),
        }
    }

    #[cold]
    fn judge(&self) -> u32 {
        let gate = gate::load_acquire();
        let kept = gate & FILTER == 0 || keeps(self.cat);
        self.verdict
            .store(if kept { gate | SPARE } else { gate }, Ordering::Relaxed);
        if kept { gate } else { gate & !TRACE }
    }
}

#[cfg(test)]
mod tests {
    use super::Filter;

    fn kept(list: &str) -> String {
        let filter = Filter::parse(list).unwrap();
        let all = [
            "",
            "io",
            "iota",
            "db",
            "db.pool",
            "db.pool.idle",
            "db::query",
            "gfx",
        ];
        all.into_iter()
            .filter(|cat| filter.keeps(cat))
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn a_name_covers_its_children_and_the_longest_decides() {
        assert_eq!(kept("io, db ,-db.pool"), " io db db::query");
        assert_eq!(kept("-db"), " io iota gfx");
        assert_eq!(kept("-db,db.pool"), " db.pool db.pool.idle");
        assert_eq!(
            kept(" , "),
            " io iota db db.pool db.pool.idle db::query gfx"
        );
    }

    #[test]
    fn nonsense_is_refused() {
        for list in ["-", "io,-io", "db.*"] {
            assert!(Filter::parse(list).is_err(), "{list}");
        }
    }
}
