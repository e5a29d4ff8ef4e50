//! The log and the counters: one line for each change, and silence otherwise.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use dcs_core::machine::Reply;
use dcs_core::{Mono, RecordName, WriteError};
use ha_engine::eligibility::{Grounds, Reason};
use ha_engine::records::Cluster;
use ha_engine::{Activity, Demotion, Input, Name, Obstacle, Status};

use super::snapshot::Counters;

/// A trouble that is logged when it begins or changes, and not each time that it recurs.
#[derive(Default)]
pub(super) struct Complaint(Option<String>);

impl Complaint {
    pub fn note(&mut self, what: &str, cause: Option<&impl Display>) {
        let cause = cause.map(ToString::to_string);
        if let Some(new) = cause.as_ref().filter(|_| cause != self.0) {
            tracing::warn!("{what}: {new}");
        }
        self.0 = cause;
    }

    pub fn stands(&self) -> bool {
        self.0.is_some()
    }
}

#[derive(Default)]
pub(super) struct Journal {
    pub counters: Counters,
    pub activity_since: Mono,
    last_leader: Option<Name>,
    malformed: BTreeSet<String>,
    /// The causes that have been named since the store last answered.
    outage: BTreeSet<String>,
    writes: Complaint,
    announcements: Complaint,
    actions: Complaint,
    stamps: Complaint,
    refusals: Complaint,
}

impl Journal {
    pub fn activity(&mut self, now: Mono, activity: &Activity) {
        self.activity_since = now;
        match activity {
            Activity::Promoting(..) => self.counters.promotions += 1,
            Activity::Demoting(_) => self.counters.demotions += 1,
            _ => {}
        }
        match activity {
            Activity::Demoting(Demotion::Switchover(_) | Demotion::Shutdown) => {
                tracing::info!("{activity}");
            }
            Activity::Blocked(_)
            | Activity::Ineligible(Reason::Unproven(_) | Reason::StoreBehind(_))
            | Activity::Promoting(_, Grounds::Accepted)
            | Activity::Ailing(_)
            | Activity::Demoting(_)
            | Activity::Failsafe
            | Activity::PrimaryWithoutLock => tracing::warn!("{activity}"),
            _ => tracing::info!("{activity}"),
        }
    }

    pub fn lock_reply(&mut self, reply: &Reply, took: Duration) {
        match reply {
            Reply::Renewed(Ok(_)) => {
                self.counters.renewals += 1;
                self.counters.last_renewal_took = took;
            }
            Reply::Renewed(Err(_)) => self.counters.failed_renewals += 1,
            _ => {}
        }
    }

    /// Names the failures that no status shows. An outage does show there.
    pub fn input(&mut self, input: &Input) {
        match input {
            Input::Loaded { result: Ok(cluster), .. } => self.records(cluster),
            Input::Written(_, Ok(_)) => self.writes = Complaint::default(),
            Input::Written(_, Err(WriteError::NotApplied(error))) if !error.is_transient() => {
                self.writes.note("cannot write a record", Some(error));
            }
            Input::Announced(_, result) => {
                let lasting = result.as_ref().err().filter(|error| !error.is_transient());
                self.announcements.note("cannot announce this member", lasting);
            }
            Input::Stamped(_, result) => {
                self.stamps.note("cannot write the data's stamp", result.as_ref().err())
            }
            Input::Acted(_, result) => self.actions.note("an action failed", result.as_ref().err()),
            _ => {}
        }
    }

    pub fn status(&mut self, before: &Status, status: &Status) {
        if let Some(leader) = status.leader.as_ref().filter(|_| status.leader != self.last_leader) {
            let earlier = self.last_leader.replace(leader.clone());
            self.counters.leader_changes += u64::from(earlier.is_some());
        }
        match &status.store_error {
            Some(error) if status.store_error != before.store_error => {
                let shown =
                    matches!(&status.activity, Activity::Blocked(Obstacle::Store(e)) if e == error);
                if self.outage.len() < 16 && self.outage.insert(error.to_string()) && !shown {
                    tracing::warn!("{error}");
                }
            }
            None if !self.outage.is_empty() => {
                self.outage.clear();
                tracing::info!("the store answers again");
            }
            _ => {}
        }
        match (before.config.settings().pause, status.config.settings().pause) {
            (false, true) => tracing::warn!("paused: there is no failover and no fencing"),
            (true, false) => tracing::info!("resumed"),
            _ if before.config != status.config && before.cluster.is_some() => {
                tracing::info!("the cluster's settings have changed");
            }
            _ => {}
        }
        self.refusals
            .note("turned down a request for a new leader", status.refused_request.as_ref());
    }

    fn records(&mut self, cluster: &Cluster) {
        let records = RecordName::ALL.into_iter().filter_map(|name| cluster.fault(name));
        let members = cluster.members.values().filter_map(|member| member.as_ref().err());
        let malformed: BTreeSet<_> = records.chain(members).map(ToString::to_string).collect();
        for fault in malformed.difference(&self.malformed) {
            tracing::warn!("{fault}");
        }
        self.malformed = malformed;
    }
}
