//! What a real cluster of release 0.1 had in etcd after a failover, and what its members answered.

use std::collections::BTreeMap;

use dcs_core::{LeaseRecord, Record, RecordName, Snapshot, Version};
use ha_engine::eligibility::{Grounds, Reason, Verdict};
use ha_engine::records::{Cluster, value_of};
use ha_engine::{Name, Standing, explain};

use crate::records::{parsed, rewritten};

fn keys() -> BTreeMap<&'static str, &'static str> {
    include_str!("../release-0.1/keys.txt").lines().filter_map(|it| it.split_once(' ')).collect()
}

fn cluster() -> Cluster {
    let keys = keys();
    let records = RecordName::ALL.into_iter().filter_map(|name| {
        Some((name, Record::new((*keys.get(name.key())?).into(), Version::new(1))))
    });
    let members = keys
        .iter()
        .filter_map(|(key, text)| Some((key.strip_prefix("members/")?.into(), (*text).into())));
    Cluster::decode(&Snapshot::new(records.collect(), members.collect()))
}

#[test]
fn every_key_is_read_whole() {
    use RecordName::{Config, Failsafe, History, Status, Sync};
    let (keys, cluster) = (keys(), cluster());
    for name in [Config, Failsafe, History, Status, Sync] {
        assert_eq!(rewritten(name, keys[name.key()]), parsed(keys[name.key()]), "{name}");
    }
    assert_eq!(cluster.members.len(), 3);
    for (name, member) in &cluster.members {
        let written = serde_json::to_value(member.as_ref().unwrap()).unwrap();
        assert_eq!(written, parsed(keys[&*format!("members/{name}")]));
    }
    let lease = LeaseRecord::decode("leader.lease", keys["leader.lease"].as_bytes()).unwrap();
    assert_eq!(parsed(&lease.encode()), parsed(keys["leader.lease"]));
}

#[test]
fn data_without_ids_or_floors_is_elected_by_its_votes() {
    let mut answers: BTreeMap<Name, Option<Standing>> =
        serde_json::from_str(include_str!("../release-0.1/standings.json")).unwrap();
    answers.insert("pg-2".into(), None);
    let cluster = cluster();
    let settings = value_of(&cluster.config).unwrap().settings();
    let verdicts = explain(settings, &cluster, None, &answers);
    assert!(matches!(verdicts["pg-3"], Verdict::Eligible(Grounds::Quorum { votes: 2, .. })));
    assert!(matches!(verdicts["pg-1"], Verdict::Ineligible(Reason::TooFewVotes { votes: 1, .. })));
}
