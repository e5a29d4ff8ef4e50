//! One engine in a cluster that the test plays.
//!
//! In the simulator a mistake must get past every safeguard before the judge sees it. A scene puts
//! one member in the state where a single safeguard stands between it and a mistake.

mod adoption;
mod answering;
mod bootstrap;
mod catching_up;
mod failsafe;
mod following;
mod leading;
mod leaving;
mod namesakes;
mod pausing;
mod promising;
mod promotion;
mod provenance;
mod rejoining;
mod remembering;
mod restarting;
mod stage;
mod stamping;
mod sync_record;
mod voting;

use dcs_core::Token;
use dcs_core::machine::{Call, Request};
use ha_engine::eligibility::Unproven;
use ha_engine::records::{MemberRole, RecordValue};
use ha_engine::*;
use serde_json::json;

use crate::fixtures::*;
use stage::*;

/// One way to spoil a scene, and its name.
type Case = (&'static str, fn(&mut Stage));

fn writes_sync(effect: &Effect) -> bool {
    matches!(effect, Effect::Write { value: RecordValue::Sync(_), .. })
}

fn acquires(effect: &Effect) -> bool {
    matches!(effect, Effect::Lock(Request { call: Call::Acquire { .. }, .. }))
}

fn loads(effect: &Effect) -> bool {
    matches!(effect, Effect::Load { .. })
}

fn asks(effect: &Effect) -> bool {
    matches!(effect, Effect::Ask { .. })
}

fn guards(effect: &Effect) -> bool {
    matches!(effect, Effect::Guard(_))
}

fn stops(effect: &Effect) -> bool {
    matches!(effect, Effect::Act(_, Action::Stop(_)))
}

fn asks_about_its_log(effect: &Effect) -> bool {
    matches!(effect, Effect::Ask { question: Question::Holds(_), .. })
}

fn reinitialize() -> Input {
    Input::Command(Id(1), Command::Reinitialize { force: false, from_leader: false })
}

fn stamps(effect: &Effect) -> bool {
    matches!(effect, Effect::Stamp(..))
}

fn finds_entries(effect: &Effect) -> bool {
    matches!(effect, Effect::FindEntry(..))
}

/// What scenes have in common.
impl Stage {
    fn has(&self, wanted: fn(&Effect) -> bool) -> bool {
        self.effects.iter().any(wanted)
    }

    fn has_done(&self, wanted: fn(&Action) -> bool) -> bool {
        self.actions().iter().any(wanted)
    }

    fn streams(&self) -> bool {
        self.service.upstream.is_some()
    }

    fn data_id(&self) -> Option<DataId> {
        self.service.stamp.as_ref().map(|stamp| stamp.id())
    }

    fn is_leading(&self) -> bool {
        matches!(self.activity(), Activity::Leading(_))
    }

    fn request(&mut self, request: records::FailoverRequest) {
        self.cluster.put(RecordValue::Failover(request.into()));
    }

    /// The voters and the quorum in the `sync` record.
    fn cover(&self) -> (String, usize) {
        let record = self.cluster.sync_record();
        (record.voters.into_iter().collect::<Vec<_>>().join(" "), record.quorum)
    }

    /// Adds `name` to the cluster, as a standby that is level and is no voter.
    fn join(&mut self, name: &str) -> &mut Standing {
        self.cluster.edit_member(name, |_| {});
        self.cluster.edit_claim(|claim| _ = claim.members.insert(name.into(), data_of(name)));
        self.peer(name)
    }

    fn peer_is_at(&mut self, name: &str, position: u64) -> &mut Standing {
        *self.peer(name) = standby(name, position);
        self.peer(name)
    }

    /// Makes the service one that has no timelines, so that only its stamp knows of them.
    fn without_timelines(mut self) -> Self {
        (self.service.timeline, self.service.history) = (Timeline::NONE, [].into());
        self.edit_stamp(|stamp| stamp["course"] = json!({ "timeline": 2, "forks": [FORK] }));
        self
    }

    fn following_without_timelines() -> Self {
        Self::standby().without_timelines().at_rest(Activity::Following("b".into()))
    }

    /// What the member tells a peer that asks how it stands.
    fn standing(&mut self) -> Standing {
        let Answer::Standing(standing) = self.ask(Question::Status) else { unreachable!() };
        standing
    }

    /// Whether the member gives `c` its vote in that term.
    fn votes_in(&mut self, token: u64) -> bool {
        let answer = self.ask(Question::Vote { candidate: "c".into(), token: Token(token) });
        matches!(answer, Answer::Standing(its) if its.sealed)
    }

    fn promises(&mut self, leader: &str) -> bool {
        let ttl = Some(dcs_core::Ttl::default());
        self.ask(Question::Failsafe { leader: leader.into(), ttl }) == Answer::Promise
    }

    /// Has the stamp recall later records than the store has.
    fn remember_later_records(&mut self) {
        let memory = json!({ "serial": later_serial(), "claim": self.cluster.last_claim() });
        self.edit_stamp(|stamp| stamp["memory"] = memory);
    }

    /// Has a peer say that its last entry, at `position`, is not the one that this member has there.
    fn peer_differs_at(&mut self, name: &str, position: u64) {
        self.peer_is_at(name, position).landmark = Some(Landmark::new(log(position), Some(Hex(0))));
    }
}
