//! The category filter, which is applied at the call site.

use std::ptr;

use crate::gate::{self, FILTER, Gate, SPARE, TRACE};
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
pub struct Filter(Vec<(String, bool)>);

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
    pub fn keeps(&self, cat: &str) -> bool {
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
pub fn remove() {
    gate::set(FILTER, false);
}

fn keeps(cat: &str) -> bool {
    // SAFETY: null, or a leaked filter that is never changed.
    unsafe { CURRENT.load(Ordering::Acquire).as_ref() }.is_none_or(|filter| filter.keeps(cat))
}

impl Gate {
    /// The gate for a category that is known only at run time: it does not trace if that is turned away.
    #[inline]
    pub fn of_category(cat: &str) -> Self {
        let Self(word) = gate::load();
        let turned_away = word & TRACE != 0 && word & FILTER != 0 && !keeps(cat);
        Self(if turned_away { word & !TRACE } else { word })
    }

    /// The same for the category of `site`, which remembers the filter's answer.
    #[inline(always)]
    pub fn at(site: &Site) -> Self {
        let Some(Self(word)) = gate::if_open() else {
            return Self(0);
        };
        if word & FILTER == 0 {
            return Self(word);
        }
        // Relaxed: the answer names the gate word that it was given under.
        Self(match site.filtered.load(Ordering::Relaxed) ^ word {
            0 => word & !TRACE,
            SPARE => word,
            _ => apply_filter(site),
        })
    }
}

#[cold]
fn apply_filter(site: &Site) -> u32 {
    let Gate(word) = gate::load_acquire();
    let kept = word & FILTER == 0 || keeps(site.cat);
    (site.filtered).store(if kept { word | SPARE } else { word }, Ordering::Relaxed);
    if kept { word } else { word & !TRACE }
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
