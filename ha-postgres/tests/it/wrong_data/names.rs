//! Two agents with one name, or with one data directory.

use serde_json::json;
use testkit::PATIENCE;
use testkit::postgres::{Cluster, Member, Writers};

use super::write_rows;
use crate::support::{judge, protected, quick, still_runs};

/// Two members under writes, their primary, and a third host that has not been started.
fn with_a_spare_host() -> (Cluster, Writers, usize, Member) {
    let mut cluster = Cluster::prepare(quick()).unwrap();
    let spare = cluster.members.pop().unwrap();
    cluster.form().unwrap();
    let (writers, primary) = (Writers::start(&cluster).unwrap(), protected(&cluster));
    (cluster, writers, primary, spare)
}

#[track_caller]
fn is_refused(agent: &mut Member, cause: &str) {
    agent.start().unwrap();
    assert!(!agent.process().wait(PATIENCE).unwrap().success());
    assert!(agent.log().contains(cause), "{}", agent.log());
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_second_host_with_a_members_name_is_refused() {
    let (mut cluster, writers, primary, mut twin) = with_a_spare_host();
    for original in [1 - primary, primary] {
        twin.configure(json!({"name": cluster.members[original].name}));
        is_refused(&mut twin, &format!("name, at http://{}", cluster.members[original].api_addr));
        assert!(!twin.data_dir().join("PG_VERSION").exists());
    }
    assert_eq!(protected(&cluster), primary);
    write_rows(&writers, 20);
    cluster.members[primary].kill().unwrap();
    writers.wait_for_write(|write| write.member != primary).unwrap();
    cluster.members[primary].start().unwrap();
    judge(&cluster, writers);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_second_agent_on_one_data_directory_is_refused() {
    let (cluster, writers, primary, mut second) = with_a_spare_host();
    let first = &cluster.members[primary];
    let postmaster = first.postmaster_pid().unwrap();
    second.configure(json!({"postgresql": first.config["postgresql"]}));
    is_refused(&mut second, "another agent is in charge of");
    still_runs(first, postmaster).unwrap();
    assert_eq!(judge(&cluster, writers).reigns().len(), 1);
}
