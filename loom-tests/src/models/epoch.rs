//! The gate's epoch: whoever caches something under a gate word has seen the settings from before that word.

use super::{check, join, spawn};
use crate::collect::live::NAME;
use crate::record::categories::Filter;
use crate::record::entry::{Entry, Text};
use crate::record::ring::{Plan, Region, words::Memory};
use crate::record::slot::head;
use crate::record::thread;
use crate::site::Site;
use crate::{gate, os};

#[test]
fn a_thread_that_records_during_a_change_of_plan_does_not_keep_its_old_ring() {
    check(|| {
        let entry = Entry::new(head::COUNTER, Text::Static(NAME), Text::Static(""));
        let record = || assert!(thread::record(&entry).is_some());
        gate::set_enabled(true);
        record();
        let changer = spawn(|| {
            thread::registry().set_plan(Plan { capacity: 2 });
            gate::next_epoch();
        });
        record();
        join(changer);
        record();
        assert_eq!(Region::of_this_thread().records().len(), 2);
        os::end_thread();
    });
}

#[test]
fn a_site_that_is_judged_during_a_change_of_filter_does_not_keep_its_old_verdict() {
    check(|| {
        let install = |list| Filter::parse(list).unwrap().install();
        let site = Site::new("query", "db", "", 0);
        gate::set_enabled(true);
        install("db");
        let changer = spawn(move || install("io"));
        site.gate();
        join(changer);
        assert_eq!(site.gate() & gate::TRACE, 0);
    });
}
