//! A member without data creates a cluster only if nothing shows that there is one.

use std::sync::Arc;

use dcs_core::StoreError;

use super::*;

fn empty(spoil: fn(&mut Stage)) -> Stage {
    let mut stage = Stage::standby();
    (stage.cluster, stage.lock) = (Default::default(), no_lock());
    stage.service = Report::new(Condition::Empty);
    stage.peers.clear();
    spoil(&mut stage);
    stage
}

fn bootstraps(stage: &Stage) -> bool {
    stage.actions().contains(&Action::Bootstrap)
}

const SIGNS: [Case; 4] = [
    ("it has an identity", |it| it.cluster.put(RecordValue::Initialize(Arc::new("ours".into())))),
    ("a member has data", |it| it.cluster.edit_member("b", |_| {})),
    ("a member's entry cannot be read", |it| {
        let fault = StoreError::Malformed { key: "members/b".into(), cause: "a typo".into() };
        it.cluster.members.insert("b".into(), Err(fault));
    }),
    ("it is paused", |it| it.pause(true)),
];

#[test]
fn with_no_sign_of_a_cluster_it_creates_one() {
    empty(|_| {}).run_until(0.5, Stage::is_leading);
}

#[test]
fn with_any_it_leaves_the_lock_alone() {
    let unwilling: [Case; 3] = [
        ("it may not", |it| it.setup.may_bootstrap = false),
        ("it is tagged nofailover", |it| it.setup.tags.failover_priority = 0),
        ("it cannot be fenced", |it| it.give(Input::FencingUsable(false))),
    ];
    for (case, spoil) in SIGNS.into_iter().chain(unwilling) {
        let mut stage = empty(spoil);
        stage.run(0.5);
        assert!(!stage.has(acquires), "{case}");
    }
}

#[test]
fn it_looks_again_once_it_has_the_lock() {
    for (case, spoil) in SIGNS {
        let mut stage = empty(|it| it.holds_back = acquires);
        stage.run_until(0.5, |it| it.has(acquires));
        spoil(&mut stage);
        stage.release();
        stage.run(0.5);
        assert!(!bootstraps(&stage), "{case}");
    }
}

#[test]
fn an_agent_that_remembers_a_cluster_creates_none_in_an_emptied_store() {
    let mut stage = Stage::following();
    stage.peers.clear();
    stage.cluster.edit_member("b", |member| member.role = MemberRole::Uninitialized);
    stage.cluster.edit_member("c", |member| member.role = MemberRole::Uninitialized);
    stage.run(0.1);
    (stage.cluster, stage.lock) = (Default::default(), no_lock());
    stage.service = Report::new(Condition::Empty);
    stage.run(2.0);
    assert!(!bootstraps(&stage));
}

#[test]
fn new_data_is_not_started_if_another_identity_was_stored_meanwhile() {
    let mut stage = empty(|_| {});
    stage.run_until(0.5, bootstraps);
    stage.cluster.put(RecordValue::Initialize(Arc::new("theirs".into())));
    stage.run(0.5);
    assert!(!stage.has(writes_sync) && !stage.is_writable());
    assert_eq!(records::value_of(&stage.cluster.initialize).unwrap(), "theirs");
}
