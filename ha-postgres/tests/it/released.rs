//! The files that release 0.1 left in and beside a standby's data directory.

use std::fs;

use testkit::postgres::{Cluster, Member};

use crate::support::{judge, protected, quick, under_writes};

const FILES: [(&str, &str); 2] = [
    ("data/postgresql.conf", include_str!("../release-0.1/postgresql.conf")),
    ("data/patroni.dynamic.json", include_str!("../release-0.1/patroni.dynamic.json")),
];
const UNFINISHED: &str = include_str!("../release-0.1/data.unfinished");

/// Stops a standby, and makes its files those of release 0.1, which has no stamp.
fn take_back(cluster: &mut Cluster, standby: usize, primary: usize) -> &mut Member {
    let leader_port = cluster.members[primary].sql_addr.port().to_string();
    let member = &mut cluster.members[standby];
    member.process().terminate().unwrap();
    fs::remove_file(member.data_dir().join("ha-stamp.json")).unwrap();
    for (path, text) in FILES {
        let text = text
            .replace("@HOME@", &member.dir.display().to_string())
            .replace("@PORT@", &member.sql_addr.port().to_string())
            .replace("@LEADER_PORT@", &leader_port)
            .replace("@SLOT@", &member.name.replace('-', "_"))
            .replace("@NAME@", &member.name);
        fs::write(member.dir.join(path), text).unwrap();
    }
    member.shell("touch data/original").unwrap();
    member
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn whole_data_is_kept_and_comes_to_lead_and_half_rewound_data_is_replaced() {
    let (mut cluster, writers, old) = under_writes(quick());
    let [whole, unfinished] = cluster.others(old)[..] else { unreachable!() };
    take_back(&mut cluster, whole, old).start().unwrap();
    let member = take_back(&mut cluster, unfinished, old);
    let mark = UNFINISHED.replace("@HOME@", &member.dir.display().to_string());
    fs::write(member.dir.join("data.unfinished"), mark).unwrap();
    member.start().unwrap();

    protected(&cluster);
    let is_original = |member: usize| cluster.members[member].data_dir().join("original").exists();
    assert!(is_original(whole) && !is_original(unfinished));
    let switchover = format!("switchover --candidate {}", cluster.members[whole].name);
    cluster.members[old].command(&switchover).unwrap();
    assert_eq!(protected(&cluster), whole);
    judge(&cluster, writers);
}
