//! What the scripts share.

pub use ha_engine::eligibility::{Grounds, Reason};
pub use ha_engine::{Activity, Ailment, Demotion, Obstacle, SyncMode};
pub use ha_sim::{A, B, Blueprint, C, Cue, D, E, Fault, Member, Members, Operation, Sim};
use ha_sim::{Failure, Note};

pub type Script = Result<(), Failure>;

/// A cluster at rest. `HA_SIM_SEED` tries the scripts with other delays, and `HA_SIM_BUG` with a
/// deliberate bug.
pub fn formed(blueprint: Blueprint) -> Result<Sim, Failure> {
    let seed = std::env::var("HA_SIM_SEED").map_or(0, |seed| seed.parse().expect("a number"));
    formed_with_seed(blueprint, seed)
}

pub fn formed_with_seed(blueprint: Blueprint, seed: u64) -> Result<Sim, Failure> {
    #[cfg(deliberate_bugs)]
    dcs_core::bugs::activate(std::env::var("HA_SIM_BUG").ok().map(|names| &*names.leak()));
    Sim::formed_with_seed(blueprint, seed)
}

pub fn asynchronous(members: usize) -> Blueprint {
    Blueprint::new(members).with_settings(|s| s.synchronous_mode = SyncMode::Off)
}

pub fn without_failsafe(members: usize) -> Blueprint {
    Blueprint::new(members).with_settings(|s| s.failsafe_mode = false)
}

pub fn switchover_to(member: Member) -> Operation {
    Operation::Switchover { to: Some(member), after: None }
}

/// The steps and questions that scripts have in common.
pub trait Steps {
    /// Waits for `member` to be the one primary.
    fn await_primary(&mut self, member: Member, ttls: f64) -> Script;
    /// Waits for a primary other than `old`.
    fn await_successor(&mut self, old: Member, ttls: f64) -> Result<Member, Failure>;
    /// Waits for a commit to be acknowledged.
    fn await_commit(&mut self, ttls: f64) -> Script;
    /// Requires `member` to stay the one primary.
    fn keep_primary(&mut self, member: Member, ttls: f64) -> Script;
    /// Requires that nobody accepts writes.
    fn keep_leaderless(&mut self, ttls: f64) -> Script;
    /// Whether a member's engine has at some time reported such an activity.
    fn has_been(&self, member: Member, wanted: impl Fn(&Activity) -> bool) -> bool;
    /// Whether it has given up the lead for this reason.
    fn was_demoted(&self, member: Member, why: Demotion) -> bool;
    /// How often the timeline has this detail.
    fn count_of(&self, detail: &str) -> usize;
    /// Why a member stays out of the race.
    fn refusal(&self, member: Member) -> Option<&Reason>;
    /// The voters in the `sync` record, as in "b,c".
    fn voters(&self) -> String;
}

impl Steps for Sim {
    fn await_primary(&mut self, member: Member, ttls: f64) -> Script {
        self.run_until(&format!("{member} to lead"), ttls, |sim| {
            sim.primary() == Some(member)
                && matches!(sim.activity(member), Some(Activity::Leading(_)))
        })
    }

    fn await_successor(&mut self, old: Member, ttls: f64) -> Result<Member, Failure> {
        self.run_until("a successor", ttls, |sim| sim.primary().is_some_and(|new| new != old))?;
        Ok(self.primary().expect("it was just seen"))
    }

    fn await_commit(&mut self, ttls: f64) -> Script {
        let since = self.now();
        self.run_until("a commit", ttls, |sim| sim.now() - sim.since_last_commit() > since)
    }

    fn keep_primary(&mut self, member: Member, ttls: f64) -> Script {
        self.run_while(&format!("{member} accepts writes"), ttls, |it| it.primary() == Some(member))
    }

    fn keep_leaderless(&mut self, ttls: f64) -> Script {
        self.run_while("nobody accepts writes", ttls, |sim| sim.primary().is_none())
    }

    fn has_been(&self, member: Member, wanted: impl Fn(&Activity) -> bool) -> bool {
        let mut own = self.timeline().entries.iter().filter(|it| it.member == Some(member));
        own.any(|entry| matches!(&entry.note, Note::Activity(activity) if wanted(activity)))
    }

    fn was_demoted(&self, member: Member, why: Demotion) -> bool {
        self.has_been(member, |it| matches!(it, Activity::Demoting(found) if *found == why))
    }

    fn count_of(&self, detail: &str) -> usize {
        let notes = self.timeline().entries.iter().map(|entry| &entry.note);
        notes.filter(|note| matches!(note, Note::Detail(text) if text.starts_with(detail))).count()
    }

    fn refusal(&self, member: Member) -> Option<&Reason> {
        match self.activity(member)? {
            Activity::Ineligible(reason) => Some(reason),
            _ => None,
        }
    }

    fn voters(&self) -> String {
        let record = ha_engine::records::value_of(&self.records().sync);
        let names: Vec<&str> = record.iter().flat_map(|it| &it.voters).map(|it| &**it).collect();
        names.join(",")
    }
}
