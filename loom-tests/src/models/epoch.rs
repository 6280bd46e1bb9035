//! The gate's epoch: whoever caches something under a gate word has seen the settings from before that word.

use super::{check, join, spawn};
use crate::collect::live::NAME;
use crate::gate::Gate;
use crate::record::categories::Filter;
use crate::record::entry::{Entry, Text};
use crate::record::ring::{Region, RingConfig, words::Memory};
use crate::record::shipped::{emit, local};
use crate::record::slot::head;
use crate::site::Site;
use crate::{gate, os};

#[test]
fn a_thread_that_records_during_a_change_of_configuration_does_not_keep_its_old_ring() {
    check(|| {
        let entry = Entry::new(head::COUNTER, Text::Static(NAME), Text::Static(""));
        let record = || assert!(emit::record(gate::load(), &entry).is_some());
        gate::set_enabled(true);
        record();
        let changer = spawn(|| {
            local::registry().set_ring_config(RingConfig::in_memory(2));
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
fn a_site_that_is_filtered_during_a_change_of_filter_does_not_keep_its_old_answer() {
    check(|| {
        let install = |list| Filter::parse(list).unwrap().install();
        let site = Site::new("query", "db", "", 0);
        gate::set_enabled(true);
        install("db");
        let changer = spawn(move || install("io"));
        Gate::at(&site);
        join(changer);
        assert!(!Gate::at(&site).traces());
    });
}
