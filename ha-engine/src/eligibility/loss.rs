//! How much of the log a promotion would give up.

use std::collections::BTreeMap;

use super::{Proof, Verdict};
use crate::records::{Cluster, value_of};
use crate::{Fork, LogEnd, Name, Standing};

/// How many bytes of the cluster's log a member lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Just so many. Zero also stands for a member that holds every acknowledged commit.
    Exactly(u64),
    /// So many that are known of. The last primary cannot say how much more it wrote.
    AtLeast(u64),
}

/// What promoting `name` would lose, given its verdict and what each member answered.
pub fn loss(
    cluster: &Cluster,
    answers: &BTreeMap<Name, Option<Standing>>,
    name: &Name,
    verdict: &Verdict,
) -> Loss {
    if matches!(verdict, Verdict::Eligible(grounds) if grounds.is_proven()) {
        return Loss::Exactly(0);
    }
    let Some(own) = answers.get(name).and_then(Option::as_ref) else { return Loss::AtLeast(0) };
    let Some(log) = own.log.or(own.landmark.map(|it| it.end())) else { return Loss::AtLeast(0) };
    let proof = Proof { claim: cluster.current_claim(), cluster: Some(cluster) };
    let answered = || answers.iter().filter_map(|(name, its)| Some((name, its.as_ref()?)));
    let proven = || answered().filter(|(name, its)| proof.check(name, its).is_ok());

    let claimed = proof.claim.map_or(cluster.timeline(), |claim| claim.timeline);
    let published = cluster.position().map(|position| LogEnd { timeline: claimed, position });
    let last_primary = proven().find(|(name, its)| {
        its.leads || (its.sealed && proof.claim.is_some_and(|claim| claim.member == **name))
    });
    let whole = last_primary.and_then(|(_, its)| its.log).filter(|it| it.timeline >= claimed);
    let known = proven().filter_map(|(_, its)| its.log).chain(published).max().unwrap_or(log);

    // Beyond the place where the two logs part, the member's own bytes make up for nothing.
    let flaw = proof.check(name, own).err().filter(|why| why.is_foreign());
    let own_fork =
        own.fork.filter(|_| proof.claim.is_some_and(|it| !it.admits(log.timeline, own.fork)));
    let last_shared = own_fork.map_or(log, Fork::end);
    let left_at = forks(cluster, proof).filter(|fork| fork.ended == last_shared.timeline);
    let shared = left_at.map(|fork| fork.at).fold(last_shared.position, Ord::min);
    let bytes = shared.bytes_behind(known.position);
    let remembers_more = answered().any(|(_, its)| its.serial > Some(cluster.serial()));
    match whole {
        Some(_) if !remembers_more && flaw.is_none() => Loss::Exactly(bytes),
        _ => Loss::AtLeast(bytes),
    }
}

/// Where the cluster's log left each of its timelines.
fn forks<'a>(cluster: &'a Cluster, proof: Proof<'a>) -> impl Iterator<Item = Fork> {
    let latest = proof.claim.and_then(|claim| claim.branches.last()?.fork);
    let claimed = std::iter::successors(latest, move |fork| {
        proof.claim?.branch(fork.ended)?.fork.filter(|earlier| earlier.ended < fork.ended)
    });
    claimed.chain(value_of(&cluster.history).into_iter().flatten().map(|row| row.fork))
}
