//! A [`Site`] for each of `tracing`'s call sites, which the profile and the category filter need.
//!
//! They are in a lock-free hash table of linked lists, keyed by the address of the call site's metadata.

use std::path::Path;
use std::ptr;

use tracing_core::Metadata;

use super::usage::Usage;
use crate::os::OnceBox;
use ringtrace_core::site::Site;

const BUCKETS: usize = 1024;

pub(super) struct CallSite {
    /// The address of its metadata.
    address: usize,
    pub site: Site,
    pub usage: Usage,
    /// `tracing-log` sends every record through a few call sites, with its target and location in fields.
    pub from_log: bool,
    /// An event without a `name:`, which `tracing` calls something like `event src/main.rs:12`.
    pub unnamed: bool,
    next: OnceBox<CallSite>,
}

impl CallSite {
    /// For an unused place in the table of spans.
    pub const fn none() -> Self {
        Self {
            address: 0,
            site: Site::new("", "", "", 0),
            usage: Usage::new(),
            from_log: false,
            unnamed: false,
            next: OnceBox::new(),
        }
    }
}

static SITES: [OnceBox<CallSite>; BUCKETS] = [const { OnceBox::new() }; BUCKETS];

/// Finds or adds the call site. Like its metadata, it is never freed.
#[inline]
pub(super) fn of(metadata: &'static Metadata<'static>) -> &'static CallSite {
    let address = ptr::from_ref(metadata).addr();
    let mut next = &SITES[address / 64 % BUCKETS];
    loop {
        let call_site = next.get_or_init(|| new_call_site(metadata));
        if call_site.address == address {
            return call_site;
        }
        next = &call_site.next;
    }
}

#[cold]
fn new_call_site(metadata: &'static Metadata<'static>) -> CallSite {
    let (file, line) = (metadata.file().unwrap_or(""), metadata.line().unwrap_or(0));
    let (name, target) = (metadata.name(), metadata.target());
    let from_log = target == "log" && name == "log event";
    let named_by_place = name.starts_with("event ") && name.contains(file);
    // A dependency's path is absolute and long, and the target already says which module it is.
    let name = match Path::new(file).file_name() {
        Some(last) if named_by_place && Path::new(file).has_root() => {
            format!("event {}:{line}", last.display()).leak()
        }
        _ => name,
    };
    CallSite {
        address: ptr::from_ref(metadata).addr(),
        site: Site::new(name, target, file, line),
        from_log,
        unnamed: from_log || named_by_place,
        ..CallSite::none()
    }
}
