//! The test suite that every backend passes.
//!
//! Implement [`Harness`] for a running store, and [`lock_conformance!`](crate::lock_conformance)
//! expands to one test for each of the [`checks`]. A backend that also holds clusters adds
//! [`ClusterHarness`] and [`cluster_conformance!`](crate::cluster_conformance).
//!
//! The checks assert order and outcome, never speed: [`measure_takeover`] reports that.

mod calls;
mod cluster;
mod elections;
mod harness;
mod measure;
mod stage;
mod support;

use std::time::Duration;

pub use harness::{ClusterHarness, Deletion, Harness, Link};
pub use measure::{Takeover, measure_takeover};

/// The checks, one by one. Each panics if the backend fails it.
pub mod checks {
    pub use super::calls::*;
    pub use super::cluster::*;
    pub use super::elections::*;
}

/// Runs a check on a runtime of its own, and fails it if it hangs.
pub fn run(check: impl Future<Output = ()>) {
    let bounded = async { tokio::time::timeout(Duration::from_secs(300), check).await };
    runtime().block_on(bounded).expect("the check hung");
}

/// One thread, so that a stall of the test process stops all contenders alike.
fn runtime() -> tokio::runtime::Runtime {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.expect("starting a runtime")
}

/// Expands to one test for each check of a [`LeaderLock`](crate::LeaderLock).
///
/// It takes attributes for the tests, and then an expression that makes a [`Harness`]. That is
/// evaluated once in each test, on the test's single-threaded runtime, and may `.await`.
///
/// ```text
/// dcs_core::lock_conformance!(#[ignore = "needs a server"] MyHarness::start().await);
/// ```
#[macro_export]
macro_rules! lock_conformance {
    ($($input:tt)*) => {
        $crate::conformance_tests! { [$($input)*]
            acquire_stores_the_record_and_the_key
            renew_stores_the_record
            release_keeps_the_record_and_removes_the_key
            a_deposed_holder_is_refused
            a_version_from_before_a_deletion_is_refused
            tokens_rise_across_deletions
            a_term_continues_with_a_new_key
            a_new_client_resumes_a_term
            idle_time_is_a_lower_bound
            the_watch_wakes_on_each_change
            a_foreign_key_is_told_apart
            one_of_twenty_contenders_wins
            similar_names_are_separate_locks
            bad_input_is_refused_by_name
            a_healthy_holder_keeps_its_term
            a_released_lock_passes_on_at_once
            a_silent_watch_only_delays_a_rival
            a_black_holed_holder_stops_in_time
            a_write_delayed_past_a_takeover_is_harmless
            a_frozen_holder_does_not_resume
            an_acquire_without_a_reply_is_recognised
            renewals_without_replies_do_not_count
            a_short_outage_costs_nothing
            a_deleted_key_frees_nothing
            an_ended_session_frees_nothing
            a_deleted_lock_frees_nothing
            a_namesake_waits_its_turn
            the_holders_ttl_decides
            wall_clocks_decide_nothing
            a_foreign_holder_is_respected
            the_ttl_changes_within_a_term
            dropped_handles_leave_no_task
        }
    };
}

/// Like [`lock_conformance!`](crate::lock_conformance), for a [`ClusterStore`](crate::ClusterStore)
/// and a [`ClusterHarness`].
#[macro_export]
macro_rules! cluster_conformance {
    ($($input:tt)*) => {
        $crate::conformance_tests! { [$($input)*]
            records_compare_and_swap
            an_empty_record_exists
            versions_are_independent
            one_of_many_writers_wins
            members_come_and_go
            a_silent_member_expires
            the_watch_wakes_on_records_and_members
            an_idle_cluster_wakes_no_watch
            limits_are_stated_and_kept
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! conformance_tests {
    (@one $check:ident [$(#[$attribute:meta])*] [#[$next:meta] $($rest:tt)*]) => {
        $crate::conformance_tests!(@one $check [$(#[$attribute])* #[$next]] [$($rest)*]);
    };
    (@one $check:ident [$(#[$attribute:meta])*] [$harness:expr $(,)?]) => {
        #[test]
        $(#[$attribute])*
        fn $check() {
            $crate::conformance::run(async {
                let harness = $harness;
                $crate::conformance::checks::$check(&harness).await;
            });
        }
    };
    ($input:tt $($check:ident)*) => {
        $($crate::conformance_tests!(@one $check [] $input);)*
    };
}
