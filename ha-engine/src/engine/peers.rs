//! The other members: what they announce, and what they answer when asked.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dcs_core::machine::Backoff;
use dcs_core::{Lease, Mono, Token};

use super::outbox::Outbox;
use crate::eligibility::Evidence;
use crate::records::{Cluster, Member, value_of};
use crate::{Answer, Effect, Id, Name, Question, Standing, timing};

#[derive(Debug, Default)]
pub(super) struct Peers {
    known: BTreeMap<Name, Peer>,
    calls: BTreeMap<Id, Call>,
}

#[derive(Debug, Default)]
pub(super) struct Peer {
    /// Its last entry, also after that has expired.
    pub member: Option<Arc<Member>>,
    pub api_url: Option<Arc<str>>,
    /// When a load first lacked its entry.
    missing_since: Option<Mono>,
    poll: Option<Id>,
    heard: Option<Heard>,
    /// It gave no answer when last asked, and nothing suggests that it would now.
    written_off: bool,
    /// Its last failsafe promise, counted from when we asked.
    pub promise: Option<Lease>,
    promise_call: Option<Id>,
    promise_backoff: Backoff,
    /// Its entry when it was last of no use to stream or copy from, and when that was.
    failed_as_source: Option<(Arc<Member>, Mono)>,
}

#[derive(Debug)]
struct Heard {
    asked_at: Mono,
    vote_in: Option<Token>,
    standing: Option<Standing>,
}

#[derive(Debug)]
struct Call {
    peer: Name,
    question: Question,
    asked_at: Mono,
    give_up_at: Mono,
}

/// Which answers count: those asked for since a time, and for a vote only votes in that term.
#[derive(Clone, Copy, Debug)]
pub(super) struct Round {
    pub since: Mono,
    pub vote_in: Option<Token>,
}

impl Round {
    fn includes(self, asked_at: Mono, vote_in: Option<Token>) -> bool {
        asked_at >= self.since && (self.vote_in.is_none() || self.vote_in == vote_in)
    }
}

fn vote_in(question: &Question) -> Option<Token> {
    match question {
        Question::Vote { token, .. } => Some(*token),
        _ => None,
    }
}

impl Peer {
    /// Its entry, while that exists or went less than `ttl` ago: stores drop entries when they
    /// recover from an outage, and the member is about to announce itself again.
    pub fn present(&self, out: &Outbox) -> Option<&Member> {
        let gone = self.missing_since.is_some_and(|since| since + out.ttl.duration() <= out.now);
        self.member.as_deref().filter(|_| !gone)
    }

    /// Whether to avoid it as a source. Some stores keep a dead member's entry, so that must change.
    pub fn is_shunned(&self, out: &Outbox) -> bool {
        self.failed_as_source.as_ref().is_some_and(|(entry, at)| {
            out.now < *at + out.ttl.percent(timing::SHUNNING) || self.member.as_ref() == Some(entry)
        })
    }

    /// Its latest answer within the last `ttl`: `Some(None)` if it gave none.
    pub fn lately(&self, out: &Outbox) -> Option<Option<&Standing>> {
        let heard = self.heard.as_ref().filter(|it| out.now < it.asked_at + out.ttl.duration());
        heard.map(|heard| heard.standing.as_ref())
    }

    pub fn evidence(&self, out: &Outbox, round: Round) -> Evidence<'_> {
        match &self.heard {
            Some(heard) if round.includes(heard.asked_at, heard.vote_in) => {
                heard.standing.as_ref().map_or(Evidence::Unreachable, Evidence::Answered)
            }
            // Nobody waits a second time for a host that drops packets.
            _ if self.written_off && self.lately(out).is_some() => Evidence::Unreachable,
            _ if self.api_url.is_none() => Evidence::Unreachable,
            _ => Evidence::Pending {
                failover_priority: self.member.as_ref().map_or(1, |it| it.tags.failover_priority),
            },
        }
    }
}

impl Peers {
    pub fn get(&self, name: &str) -> Option<&Peer> {
        self.known.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Peer)> {
        self.known.iter()
    }

    pub fn addresses(&self) -> BTreeMap<Name, Arc<str>> {
        self.iter().filter_map(|(name, peer)| Some((name.clone(), peer.api_url.clone()?))).collect()
    }

    /// Takes in a new copy of the records. Returns whether a member's state or tags changed.
    ///
    /// A store that is behind says nothing of who has left, so the caller then `keeps_all`.
    pub fn update(&mut self, out: &Outbox, me: &Name, cluster: &Cluster, keeps_all: bool) -> bool {
        let (sync, failsafe) = (value_of(&cluster.sync), value_of(&cluster.failsafe));
        let in_sync = sync.into_iter().flat_map(|sync| sync.leader.iter().chain(&sync.voters));
        let in_failsafe = failsafe.into_iter().flat_map(|record| record.keys());
        for name in cluster.members.keys().chain(in_sync).chain(in_failsafe) {
            if name != me && !self.known.contains_key(name) {
                self.known.insert(name.clone(), Peer::default());
            }
        }

        let mut changed = false;
        self.known.retain(|name, peer| {
            let listed_url = failsafe.and_then(|record| record.get(name));
            if let Some(Ok(member)) = cluster.members.get(name) {
                let is_news = peer.member.as_ref().is_none_or(|old| {
                    (&old.state, &old.replication_state, &old.tags, old.data_id)
                        != (&member.state, &member.replication_state, &member.tags, member.data_id)
                });
                changed |= is_news;
                peer.written_off &= !is_news;
                peer.api_url.clone_from(&member.api_url);
                (peer.member, peer.missing_since) = (Some(member.clone()), None);
                return true;
            }
            peer.api_url = peer.api_url.take().or_else(|| listed_url.cloned());
            let since = *peer.missing_since.get_or_insert(out.now);
            keeps_all
                || listed_url.is_some()
                || matches!(peer.lately(out), Some(Some(_)))
                || sync.is_some_and(|sync| sync.lists(name))
                || out.now < since + out.ttl.percent(timing::MEMBERSHIP)
        });
        changed
    }

    /// Asks everyone who has not been asked in `round`, and again after `pause(last asked)`.
    pub fn survey(
        &mut self,
        out: &mut Outbox,
        round: Round,
        question: &Question,
        pause: impl Fn(&Outbox, Mono) -> Duration,
    ) {
        for (name, peer) in &mut self.known {
            let Some(api_url) = &peer.api_url else { continue };
            let polling = peer.poll.and_then(|id| self.calls.get(&id));
            if polling.is_some_and(|call| round.includes(call.asked_at, vote_in(&call.question))) {
                continue;
            }
            let heard = peer.heard.as_ref().filter(|it| round.includes(it.asked_at, it.vote_in));
            if heard.is_none_or(|heard| out.due(heard.asked_at + pause(out, heard.asked_at))) {
                peer.poll = Some(ask(&mut self.calls, out, name, api_url, question.clone()));
            }
        }
    }

    /// Asks one member for a failsafe promise, unless its last is still young.
    pub fn seek_promise(&mut self, out: &mut Outbox, me: &Name, name: &Name, api_url: &Arc<str>) {
        let peer = self.known.entry(name.clone()).or_default();
        let young_until =
            peer.promise.map_or(Mono::ZERO, |it| it.renewed_at + it.ttl.renew_interval());
        if peer.promise_call.is_none() && out.due(young_until.max(peer.promise_backoff.ready_at()))
        {
            let question = Question::Failsafe { leader: me.clone(), ttl: Some(out.ttl) };
            let api_url = peer.api_url.as_ref().unwrap_or(api_url);
            peer.promise_call = Some(ask(&mut self.calls, out, name, api_url, question));
            // Forgotten if the promise is made.
            peer.promise_backoff.fail(out.now, out.ttl);
        }
    }

    /// Notes that streaming or copying from a standby did not work.
    pub fn shun(&mut self, name: &str, now: Mono) {
        if let Some(peer) = self.known.get_mut(name) {
            peer.failed_as_source = peer.member.clone().map(|entry| (entry, now));
        }
    }

    /// Waits for the next answer of `name`, or of everyone, even after a silence.
    pub fn give_another_chance(&mut self, name: Option<&Name>) {
        let chosen = self.known.iter_mut().filter(|(its, _)| name.is_none_or(|name| name == *its));
        chosen.for_each(|(_, peer)| peer.written_off = false);
    }

    /// Promises are made to one reign: a release in between makes them void.
    pub fn forget_promises(&mut self) {
        for peer in self.known.values_mut() {
            (peer.promise, peer.promise_call) = (None, None);
        }
    }

    pub fn answered(&mut self, id: Id, answer: Option<Answer>) {
        let Some(Call { peer, question, asked_at, .. }) = self.calls.remove(&id) else { return };
        let Some(peer) = self.known.get_mut(&peer) else { return };
        if peer.promise_call.take_if(|call| *call == id).is_some() {
            if let (Question::Failsafe { ttl: Some(ttl), .. }, Some(Answer::Promise)) =
                (question, answer)
            {
                peer.promise = Some(Lease { renewed_at: asked_at, ttl });
                peer.promise_backoff.reset();
            }
        } else if peer.poll.take_if(|call| *call == id).is_some() {
            let standing = match answer {
                Some(Answer::Standing(standing)) => Some(standing),
                _ => None,
            };
            peer.written_off = standing.is_none();
            peer.heard = Some(Heard { asked_at, vote_in: vote_in(&question), standing });
        }
    }

    /// Gives up on the calls whose time is up.
    pub fn expire(&mut self, now: Mono) {
        while let Some((&id, _)) = self.calls.iter().find(|(_, call)| call.give_up_at <= now) {
            self.answered(id, None);
        }
    }

    pub fn follow_up(&self, out: &mut Outbox) {
        if let Some(first) = self.calls.values().map(|call| call.give_up_at).min() {
            out.wake_by(first);
        }
    }
}

fn ask(
    calls: &mut BTreeMap<Id, Call>,
    out: &mut Outbox,
    name: &Name,
    api_url: &Arc<str>,
    question: Question,
) -> Id {
    let (id, give_up_at) = (out.id(), out.call_deadline());
    let call =
        Call { peer: name.clone(), question: question.clone(), asked_at: out.now, give_up_at };
    calls.insert(id, call);
    out.push(Effect::Ask {
        id,
        give_up_at,
        name: name.clone(),
        api_url: api_url.clone(),
        question,
    });
    id
}
