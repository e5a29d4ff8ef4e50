//! What a member knows, for an API or a dashboard.

use std::collections::BTreeMap;
use std::sync::Arc;

use dcs_core::{Lease, Mono, StoreError, Token};

use crate::eligibility::{Ballot, Evidence, Facts, Predecessor, Reason, Verdict};
use crate::records::{Cluster, FailoverRequest, Member};
use crate::{Activity, Config, Name, Report, Settings, Standing};

/// One member's knowledge at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// What it is doing.
    pub activity: Activity,
    /// What it announces about itself.
    pub member: Arc<Member>,
    /// What it would tell a peer.
    pub standing: Standing,
    /// The last look at its service.
    pub report: Option<Arc<Report>>,
    /// Its right to lead, from the lock or from promises. Compare it with the clock before use.
    pub lease: Option<Lease>,
    /// Its primary may be offered to clients: nothing that they could read there is still waiting
    /// for the standbys since it started.
    pub offered: bool,
    /// It keeps an entry in the store. One with another cluster's data, or another's name, does not.
    pub announces: bool,
    /// Its term, while it holds the lock.
    pub token: Option<Token>,
    /// Who leads, as far as it knows: the lock's holder, or a primary in failsafe.
    pub leader: Option<Name>,
    /// The term of another member that holds the lock.
    pub leader_token: Option<Token>,
    /// It leads on promises, or has made one.
    pub failsafe_active: bool,
    /// The settings in force: the last good ones.
    pub config: Arc<Config>,
    /// The records, once they have been read.
    pub cluster: Option<Arc<Cluster>>,
    /// When the store last answered.
    pub store_seen_at: Option<Mono>,
    /// Why the store's last answer was no use.
    pub store_error: Option<StoreError>,
    /// Every other member that it has heard of, and its agent's address.
    pub peers: BTreeMap<Name, Arc<str>>,
    /// Why it last turned down an operator's request for a new leader.
    pub refused_request: Option<Reason>,
}

/// Whether each member could be promoted if the primary were lost now, and why.
///
/// `answers` holds what each member said, or `None` if it could not be reached. With a `request`,
/// the verdicts are those that the request would meet.
pub fn explain(
    settings: &Settings,
    cluster: &Cluster,
    request: Option<&FailoverRequest>,
    answers: &BTreeMap<Name, Option<Standing>>,
) -> BTreeMap<Name, Verdict> {
    let leader = answers.iter().find(|(_, its)| its.as_ref().is_some_and(|its| its.leads));
    let leader = leader.map(|(name, _)| name);
    let claim = cluster.claim();
    let members: Vec<_> = answers
        .iter()
        .map(|(name, standing)| {
            let standing = standing.as_ref().filter(|_| Some(name) != leader);
            (name, standing.map_or(Evidence::Unreachable, Evidence::Answered))
        })
        .collect();
    let predecessor = Predecessor {
        name: leader.or(claim.map(|claim| &claim.member)),
        released: false,
        unguarded: claim.is_some_and(|claim| claim.unguarded),
        foreign: leader.zip(claim).is_some_and(|(leader, claim)| {
            *leader != claim.member && cluster.member(leader).is_some_and(|it| it.nonce.is_none())
        }),
    };
    let handover = leader.is_some() && request.is_some();
    let facts = Facts { settings, cluster, request, predecessor, final_votes: false, handover };
    let ballot = Ballot::new(facts, &members);
    let others = members.iter().filter(|(name, _)| Some(*name) != leader);
    others.map(|(name, evidence)| (Name::clone(name), ballot.judge(name, *evidence))).collect()
}
