//! What is promised, offered or given up on another member's word.

use anyhow::{Context, ensure};
use serde_json::json;
use testkit::Signal;
use testkit::postgres::{Cluster, Writers, signal};

use super::{diverge, outlast_the_floor, write_rows};
use crate::support::{
    TTL, judge, quick, soon, throughout, under_writes, wait_for_answer, wait_for_log,
};

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn explain_does_not_say_that_nothing_is_lost_when_it_cannot_know() {
    let (mut cluster, writers, old) = under_writes(quick());
    let [behind, ahead] = cluster.others(old)[..] else { unreachable!() };
    write_rows(&writers, 10);
    [old, ahead].into_iter().for_each(|it| cluster.members[it].kill().unwrap());
    let survivor = &cluster.members[behind];
    let row = soon("the lock to expire", || {
        let shown = survivor.command("explain")?;
        ensure!(shown.contains("no leader"), "{shown}");
        shown.lines().find(|line| line.starts_with(&survivor.name)).map(String::from).context(shown)
    });
    assert!(row.contains("unknown"), "{row}");
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_leader_that_leaves_does_not_hand_over_to_a_nosync_member() {
    let mut cluster = Cluster::prepare(quick()).unwrap();
    cluster.members[2].configure(json!({"tags": {"nosync": true}, "bootstrap": null}));
    let old = cluster.form().unwrap();
    let writers = Writers::start(&cluster).unwrap();
    assert_eq!(cluster.wait_synchronous(1).unwrap(), [1 - old]);

    let receiver = cluster.members[1 - old].pid_of("walreceiver").unwrap();
    signal(receiver, Signal::STOP).unwrap();
    let filler = "SELECT pg_logical_emit_message(false, 'filler', repeat('x', 24000000))";
    cluster.members[old].sql(filler).unwrap();
    cluster.members[old].process().terminate().unwrap();
    // Its agent may have ended it by now.
    let _ = signal(receiver, Signal::CONT);
    assert_eq!(writers.wait_for_write(|write| write.member != old).unwrap().member, 1 - old);
    cluster.members[old].start().unwrap();
    judge(&cluster, writers);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_restarted_primary_is_not_offered_while_it_shows_a_row_that_no_standby_has() {
    let strict = quick().members(2).settings(json!({"synchronous_mode_strict": true}));
    let (mut cluster, writers, primary) = under_writes(strict);
    cluster.members[1 - primary].kill().unwrap();
    let member = &cluster.members[primary];
    let waiting = "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    wait_for_answer(member, waiting, "t");
    let crashed = member.postmaster_pid().unwrap();
    signal(crashed, Signal::KILL).unwrap();
    soon("the restart", || {
        ensure!(member.postmaster_pid()? != crashed && cluster.primary()? == primary);
        Ok(())
    });
    throughout(TTL, || {
        ensure!(member.get("/primary")?.status == 503, "it is offered");
        Ok(())
    });
    cluster.members[1 - primary].start().unwrap();
    judge(&cluster, writers);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn diverged_data_is_not_deleted_while_the_leaders_host_is_dead() {
    let discarding =
        json!({"use_pg_rewind": false, "remove_data_directory_on_diverged_timelines": true});
    let options = quick().members(2).settings(json!({"postgresql": discarding}));
    let (mut cluster, writers, old) = under_writes(options);
    diverge(&mut cluster, &writers, old);
    outlast_the_floor(&writers);

    cluster.members[1 - old].kill().unwrap();
    cluster.members[old].start().unwrap();
    let control = cluster.members[old].data_dir().join("global/pg_control");
    throughout(TTL * 2, || Ok(std::fs::metadata(&control).map(drop)?));
    cluster.members[1 - old].start().unwrap();
    judge(&cluster, writers);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn diverged_data_is_not_deleted_while_the_leader_refuses_its_logins() {
    for (use_pg_rewind, refused) in [(true, "all"), (false, "replication")] {
        let discarding = json!({
            "use_pg_rewind": use_pg_rewind, "remove_data_directory_on_diverged_timelines": true,
        });
        let options = quick().members(2).settings(json!({"postgresql": discarding}));
        let (mut cluster, writers, old) = under_writes(options);
        diverge(&mut cluster, &writers, old);
        let refuse = format!("sed -i '1i host {refused} all all reject' data/pg_hba.conf");
        cluster.members[1 - old].shell(&format!("{refuse}; pg_ctl reload")).unwrap();

        cluster.members[old].shell("touch data/kept").unwrap();
        cluster.members[old].start().unwrap();
        wait_for_log(&cluster.members[old], "pg_hba.conf rejects");
        let kept = cluster.members[old].data_dir().join("kept");
        throughout(TTL * 2, || Ok(std::fs::metadata(&kept).map(drop)?));
        cluster.members[1 - old].shell("sed -i 1d data/pg_hba.conf; pg_ctl reload").unwrap();
        judge(&cluster, writers);
    }
}
