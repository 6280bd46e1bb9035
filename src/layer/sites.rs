//! A [`Site`] for each of `tracing`'s call sites, which the profile and the category filter need.

use std::ptr;

use tracing_core::Metadata;

use crate::os::OnceBox;
use ringtrace_core::site::Site;

const CHAINS: usize = 1024;

pub(super) struct Link {
    metadata: &'static Metadata<'static>,
    pub site: Site,
    /// `tracing-log` sends every record through a few call sites, with the rest in fields.
    pub from_log: bool,
    /// Unless its author named it, an event is called `event src/main.rs:12`.
    pub unnamed: bool,
    next: OnceBox<Link>,
}

static SITES: [OnceBox<Link>; CHAINS] = [const { OnceBox::new() }; CHAINS];

/// Made once and never freed, like the metadata.
#[inline]
pub(super) fn of(metadata: &'static Metadata<'static>) -> &'static Link {
    let mut place = &SITES[ptr::from_ref(metadata).addr() / 64 % CHAINS];
    loop {
        let link = place.get_or_init(|| new_link(metadata));
        if ptr::eq(link.metadata, metadata) {
            return link;
        }
        place = &link.next;
    }
}

#[cold]
fn new_link(metadata: &'static Metadata<'static>) -> Link {
    let (file, line) = (metadata.file().unwrap_or(""), metadata.line().unwrap_or(0));
    let (name, target) = (metadata.name(), metadata.target());
    let from_log = target == "log" && name == "log event";
    Link {
        metadata,
        site: Site::new(name, target, file, line),
        from_log,
        unnamed: from_log || name.starts_with("event ") && name.contains(file),
        next: OnceBox::new(),
    }
}
