//! Finds and kills every process of a service.
//!
//! Process groups are no help, since a service's children may each start a session. The guard is
//! a subreaper, so a service that it started is simply all its descendants. The orphans of an
//! adopted service go elsewhere: those are found by having been seen before, or by being forks of
//! the main process.

use std::collections::{BTreeMap, BTreeSet};

use rustix::process::Signal;

use super::procfs::{self, Stat};
use crate::guard::protocol::Image;
use crate::guard::{ProcessId, Service};

/// A process in uninterruptible sleep never shows as stopped, and must not hold up the kill.
const FREEZE_ROUNDS: usize = 4;

pub struct Tree {
    pub service: Service,
    pub image: Option<Image>,
    seen: BTreeSet<ProcessId>,
    killed: BTreeSet<ProcessId>,
}

impl Tree {
    pub fn new(service: Service, image: Option<Image>) -> Self {
        Self { service, image, seen: [service.process].into(), killed: BTreeSet::new() }
    }

    /// Keeps up with a main process that has called `exec` or changed its directory.
    pub fn note_image(&mut self) {
        let main = Stat::again(self.service.process);
        self.image = main.and_then(|main| main.image()).or(self.image);
    }

    /// Notes what will be needed to find orphans, should the main process die.
    pub fn remember(&mut self) {
        if self.service.adopted {
            self.note_image();
            self.living();
        }
    }

    /// The processes that have not ended, parents first. `None` if `/proc` cannot be listed.
    pub fn living(&mut self) -> Option<Vec<Stat>> {
        let all = Stat::all().ok()?;
        let guard = std::process::id();
        let main_ended = !all.iter().any(|stat| stat.id == self.service.process && !stat.dead);
        let mut members = Vec::new();
        let mut others = BTreeMap::<u32, Vec<Stat>>::new();
        for &stat in all.iter().filter(|stat| stat.id.pid != guard) {
            if stat.parent == guard
                || self.seen.contains(&stat.id)
                || main_ended && self.is_orphaned_fork(&stat)
            {
                members.push(stat);
            } else {
                others.entry(stat.parent).or_default().push(stat);
            }
        }
        let mut next = 0;
        while let Some(&Stat { id, .. }) = members.get(next) {
            // The listing is no snapshot: a parent is no younger than its child unless the pid
            // was reused meanwhile.
            let children = others.remove(&id.pid).into_iter().flatten();
            members.extend(children.filter(|child| child.id.started >= id.started));
            next += 1;
        }
        members.retain(|stat| !stat.dead);
        self.seen = members.iter().map(|stat| stat.id).collect();
        Some(members)
    }

    fn is_orphaned_fork(&self, stat: &Stat) -> bool {
        let Some(image) = self.image.filter(|image| image.addresses == stat.addresses) else {
            return false;
        };
        // The main process may be a fork itself. Its siblings still have their parent.
        self.service.adopted
            && stat.id.started >= self.service.process.started
            && stat.image() == Some(image)
            && Stat::of(stat.parent).is_none_or(|parent| parent.addresses != image.addresses)
    }

    /// Sends `SIGKILL` to all that it finds, and says whether every one had had it already.
    ///
    /// A process that has had it cannot fork, so `true` means that none can ever run again.
    pub fn sweep(&mut self) -> bool {
        if self.service.adopted && self.killed.is_empty() {
            self.freeze();
        }
        let Some(mut living) = self.living() else { return false };
        living.retain(|stat| !self.killed.contains(&stat.id));
        let ids = living.iter().map(|stat| stat.id);
        self.killed.extend(ids.filter(|&id| procfs::signal(id, Signal::KILL)));
        living.is_empty()
    }

    /// Stops all forking first, or a child born just before its parent's death would be lost.
    fn freeze(&mut self) {
        for _ in 0..FREEZE_ROUNDS {
            let mut running = self.living().unwrap_or_default();
            running.retain(|stat| !stat.stopped);
            if running.is_empty() {
                return;
            }
            for stat in running {
                procfs::signal(stat.id, Signal::STOP);
            }
        }
    }
}
