//! A [`Site`] for each of `tracing`'s call sites, which the profile and the category filter need.

use std::ptr;
use std::sync::OnceLock;

use tracing_core::Metadata;

use crate::os::PerProcess;
use crate::site::Site;

const CHAINS: usize = 1024;

struct Link {
    metadata: &'static Metadata<'static>,
    site: Site,
    next: OnceLock<&'static Link>,
}

static SITES: PerProcess<Box<[OnceLock<&'static Link>]>> =
    PerProcess::new(|| (0..CHAINS).map(|_| OnceLock::new()).collect());

/// Made once and never freed, like the metadata.
#[inline]
pub(super) fn of(metadata: &'static Metadata<'static>) -> &'static Site {
    let mut place = &SITES.get()[ptr::from_ref(metadata).addr() / 64 % CHAINS];
    loop {
        let link = place.get().copied().unwrap_or_else(|| add(place, metadata));
        if ptr::eq(link.metadata, metadata) {
            return &link.site;
        }
        place = &link.next;
    }
}

#[cold]
fn add(place: &OnceLock<&'static Link>, metadata: &'static Metadata<'static>) -> &'static Link {
    let (file, line) = (metadata.file().unwrap_or(""), metadata.line().unwrap_or(0));
    // Made first, so that the allocator does not run while other threads wait for this place.
    let link = Box::new(Link {
        metadata,
        site: Site::new(metadata.name(), metadata.target(), file, line),
        next: OnceLock::new(),
    });
    place.get_or_init(|| Box::leak(link))
}
