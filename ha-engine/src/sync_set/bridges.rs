//! The record that stands between two rules.

use super::Cover;
use crate::{SyncMode, SyncRule};

/// Patroni's members would take any voter for complete, whatever the quorum says.
#[test]
fn in_mode_on_a_bridge_has_no_voter_that_may_lack_a_commit() {
    let either = SyncRule { standbys: ["b".into(), "c".into()].into(), acks: 1 };
    let cover = Cover { voters: either.standbys.clone(), quorum: 1 };
    assert_eq!(cover.bridge(&[&either], SyncMode::Quorum, &|_| true), cover);
    assert_eq!(cover.bridge(&[&either], SyncMode::On, &|_| true), Cover::default());

    let both = SyncRule { acks: 2, ..either };
    let complete = Cover { quorum: 0, ..cover.clone() };
    assert_eq!(cover.bridge(&[&both], SyncMode::On, &|_| true), complete);
}
