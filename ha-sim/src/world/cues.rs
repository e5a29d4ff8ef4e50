//! Takes a plan's steps, on time or on cue.

use ha_engine::Activity;

use super::clock::{MS, nanos};
use super::{Event, World};
use crate::plan::{Deed, Step, Target};
use crate::{Cue, Member, Members};

impl World {
    pub fn schedule(&mut self, step: Step) {
        self.queue.push(nanos(step.at), Event::Due(step));
    }

    pub(super) fn due(&mut self, step: Step) {
        match step.cue {
            Some(_) => self.waiting.push(step),
            None => self.take(step, None),
        }
    }

    /// Takes the steps that wait for `cue`, within the few milliseconds in which races are decided.
    pub(super) fn cue(&mut self, member: Member, cue: Cue) {
        while let Some(index) = self.waiting.iter().position(|step| step.cue == Some(cue)) {
            let step = self.waiting.remove(index);
            let most = [1, 3 * MS, 40 * MS][usize::from(self.rng.u8(..3))];
            let delay = self.rng.u64(..most);
            self.after(delay, Event::Cued(step, member));
        }
    }

    pub(super) fn cue_activity(&mut self, member: Member, activity: &Activity) {
        let cue = match activity {
            Activity::Racing => Cue::Race,
            Activity::CollectingVotes(_) => Cue::LockWon,
            Activity::Promoting(..) => Cue::Promotion,
            Activity::Leading(_) => Cue::Lead,
            Activity::Failsafe => Cue::Failsafe,
            Activity::Demoting(_) => Cue::Demotion,
            Activity::Cloning(_) | Activity::Rewinding(..) => Cue::Copy,
            _ => return,
        };
        self.cue(member, cue);
    }

    pub(super) fn take(&mut self, step: Step, cued: Option<Member>) {
        if self.judge.calm {
            return;
        }
        match step.deed {
            Deed::Operate(operation) => drop(self.operate(operation)),
            Deed::Inject { target, fault, lasts } => {
                let serial = self.inject(self.aim(target, cued), fault, lasts.is_none());
                if let Some(lasts) = lasts {
                    self.after(nanos(lasts), Event::Heal(serial));
                }
            }
        }
    }

    fn aim(&self, target: Target, cued: Option<Member>) -> Members {
        let primary = self.judge.last_primary.map_or(0, |(member, _)| member.index());
        let count = self.members().count();
        match target {
            Target::These(members) => members,
            Target::Primary => Member::at(primary).into(),
            Target::Standby(n) => Member::at((primary + 1 + n % (count - 1).max(1)) % count).into(),
            Target::Standbys => Members::from_bits(!(1 << primary)),
            Target::Cued => cued.unwrap_or(Member::at(primary)).into(),
        }
    }
}
