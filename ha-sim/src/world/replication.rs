//! Clients' writes and their way to the standbys.
//!
//! Neither has events of its own. [`World::flow`] catches up with the time that has passed, and is
//! called before anything looks at a log or changes how logs flow.

use super::clock::{MS, Nanos, SECOND};
use super::service::Run;
use super::{Event, Serial, World};
use crate::Member;
use crate::log::Log;

/// A replication connection. Each end learns late, or never, that the other has gone.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub up: Member,
    pub down: Member,
    up_open: bool,
    down_open: bool,
    /// How much the upstream knows the standby to have.
    pub confirmed: u64,
    caught_up: bool,
    heard_at: Nanos,
    /// A silence this long closes it.
    timeout: Nanos,
}

impl Link {
    pub fn is_listed_by(&self, upstream: Member) -> bool {
        self.up == upstream && self.up_open && self.caught_up
    }

    pub fn is_open(&self) -> bool {
        self.up_open && self.down_open
    }
}

impl World {
    /// The connection that a standby believes it has.
    pub(super) fn link_into(&self, member: Member) -> Option<&Link> {
        self.links.iter().find(|link| link.down == member && link.down_open)
    }

    /// The member from which a standby really receives the log.
    pub fn streams_from(&self, member: Member) -> Option<Member> {
        let link = self.link_into(member).filter(|link| link.is_open())?;
        (self.talks(link.up, member) && self.is_working(link.up) && self.is_working(member))
            .then_some(link.up)
    }

    fn carries(&self, from: Member, to: Member) -> bool {
        let cut = |member: Member| {
            let c = &self.hosts[member].conditions;
            c.replication_cut || c.vm_paused
        };
        self.reaches(from, to) && !cut(from) && !cut(to)
    }

    pub(super) fn talks(&self, a: Member, b: Member) -> bool {
        self.carries(a, b) && self.carries(b, a)
    }

    pub(super) fn is_working(&self, member: Member) -> bool {
        let c = &self.hosts[member].conditions;
        !(c.disk_hung || c.disk_full || c.vm_paused)
    }

    /// Whether `member` can open a connection to the service of `source`.
    pub(super) fn can_open(&self, member: Member, source: Member) -> bool {
        let service = &self.hosts[source].service;
        let working = self.is_working(source) && self.is_working(member);
        // Without checksums, nobody could tell what such a server had passed on.
        let passes_on = !service.by_hand || self.blueprint.service.abilities.checksums;
        service.is_serving()
            && passes_on
            && !service.frozen
            && working
            && self.talks(member, source)
    }

    pub fn flow(&mut self) {
        let passed = self.now - std::mem::replace(&mut self.flowed_to, self.now);
        if passed == 0 {
            return;
        }
        let written = self.traffic.saturating_mul(passed / 1000 + 1).div_ceil(SECOND / 1000);
        let writers = self.judge.writers;
        for primary in writers.iter() {
            if let (true, Some(data)) =
                (self.is_working(primary), &mut self.hosts[primary].service.data)
            {
                data.log.end += written;
            }
        }
        for service in self.hosts.0.iter_mut().map(|host| &mut host.service).filter(|it| it.by_hand)
        {
            service.data.iter_mut().for_each(|data| data.log.end += written);
        }
        let mut index = 0;
        while let Some(link) = self.links.get(index).copied() {
            match self.flow_through(link, written) {
                Some(link) => (self.links[index], index) = (link, index + 1),
                None => self.break_link(index),
            }
        }
        writers.iter().for_each(|primary| self.acknowledge(primary));
    }

    /// Moves the log along one link, and returns the link unless it has broken.
    fn flow_through(&mut self, mut link: Link, written: u64) -> Option<Link> {
        let (sends, hears) = (self.carries(link.up, link.down), self.carries(link.down, link.up));
        if sends && hears {
            link.heard_at = self.now;
        }
        if self.now > link.heard_at + link.timeout || (sends && hears && !link.is_open()) {
            return None;
        }
        if !(link.is_open() && sends && self.is_working(link.up) && self.is_working(link.down)) {
            return Some(link);
        }
        let source = self.hosts[link.up].service.log()?;
        let mut own = self.hosts[link.down].service.log()?;
        if !self.tree.contains(source, own) {
            return self
                .streams_blindly(own, source)
                .then(|| self.garble(link, own, source, hears));
        }
        let writing = self.judge.writers.contains(link.up);
        let on_the_wire = if writing { self.rng.u64(..=self.traffic / 200) } else { 0 };
        let mut end = source.end.saturating_sub(on_the_wire);
        if self.hosts[link.down].conditions.slow_replica && written > 0 {
            end = end.min(own.end + written / 4);
        } else {
            link.caught_up = true;
        }
        if end > own.end {
            own = self.tree.prefix(source, end);
            self.hosts[link.down].service.set_log(own);
        }
        if hears {
            link.confirmed = own.end;
        }
        Some(link)
    }

    /// PostgreSQL goes by timelines when a standby connects, and compares entries only as it replays.
    fn streams_blindly(&self, own: Log, source: Log) -> bool {
        let kind = self.blueprint.service;
        let is_level = |source: Log| self.tree.seemingly_common(own, source) >= own.end;
        kind.timelines
            && kind.abilities.checksums
            && kind.abilities.durable
            && self.tree.common(own, source).is_some()
            && is_level(Log { end: source.end.max(own.end), ..source })
    }

    /// Has a standby confirm all that it is sent, although none of it fits its data.
    fn garble(&mut self, link: Link, own: Log, source: Log, hears: bool) -> Link {
        let data = self.hosts[link.down].service.data.iter_mut();
        data.for_each(|data| data.garbled |= source.end >= own.end);
        let confirmed = if hears { own.end.max(source.end) } else { link.confirmed };
        Link { confirmed, caught_up: true, ..link }
    }

    fn break_link(&mut self, index: usize) {
        let link = self.links.remove(index);
        if link.down_open {
            self.start_connecting(link.down);
        }
    }

    /// Acknowledges the commits that a primary's rule lets pass.
    pub(super) fn acknowledge(&mut self, primary: Member) {
        let service = &self.hosts[primary].service;
        let Some(log) = service.log().filter(|_| self.is_working(primary)) else { return };
        let mut confirmed = [0; Member::LIMIT];
        for link in self.links.iter().filter(|link| link.is_listed_by(primary)) {
            if service.rule.standbys.contains(&self.hosts[link.down].name) {
                let named = &mut confirmed[self.original(link.down).index()];
                *named = link.confirmed.min(log.end).max(*named);
            }
        }
        confirmed.sort_unstable_by(|a, b| b.cmp(a));
        let end = match service.rule.acks {
            0 => log.end,
            acks => confirmed.get(acks - 1).copied().unwrap_or(0),
        };
        if end > service.acknowledged {
            self.hosts[primary].service.acknowledged = end;
            self.judge_commit(primary, Log { end, ..log });
        }
    }

    /// A clean stop writes a last entry, and sends the log to the standbys that keep up.
    pub(super) fn send_rest_of_log(&mut self, primary: Member) {
        let Some(log) = self.hosts[primary].service.log() else { return };
        let log = Log { end: log.end + 8, ..log };
        self.hosts[primary].service.set_log(log);
        for member in self.members() {
            let keeps_up = !self.hosts[member].conditions.slow_replica || self.rng.bool();
            let fits =
                self.hosts[member].service.log().is_some_and(|own| self.tree.contains(log, own));
            if self.streams_from(member) == Some(primary) && keeps_up && fits {
                self.hosts[member].service.set_log(log);
            }
        }
    }

    /// Closes a member's end of its link from its upstream, and perhaps of those to its standbys.
    pub(super) fn close_links(&mut self, member: Member, to_standbys: bool) {
        for link in &mut self.links {
            link.down_open &= link.down != member;
            link.up_open &= !(to_standbys && link.up == member);
        }
        while let Some(index) = self.links.iter().position(|link| {
            !link.is_open() && (self.talks(link.up, link.down) || !(link.up_open || link.down_open))
        }) {
            self.break_link(index);
        }
    }

    pub(super) fn start_connecting(&mut self, member: Member) {
        let attempt = self.next_serial();
        self.hosts[member].service.attempt = attempt;
        let delay = self.rng.u64(MS..30 * MS);
        self.after(delay, Event::Connect(member, attempt));
    }

    pub(super) fn connect(&mut self, member: Member, attempt: Serial) {
        self.flow();
        let service = &self.hosts[member].service;
        let (Some(up), Some(own)) = (service.upstream, service.log()) else { return };
        if service.attempt != attempt || service.run != Run::Standby {
            return;
        }
        let source = self.hosts[up].service.log().filter(|_| self.can_open(member, up));
        let start = source.and_then(|source| {
            match self.tree.contains(source, own) || self.streams_blindly(own, source) {
                true => Some(own),
                false => self.blueprint.service.heals_itself().then_some(source),
            }
        });
        let Some(start) = start.filter(|_| up != member) else {
            let delay = self.rng.u64(self.ttl / 20..self.ttl / 3);
            return self.after(delay, Event::Connect(member, attempt));
        };
        if start != own {
            self.close_links(member, true);
        }
        let service = &mut self.hosts[member].service;
        service.set_log(start);
        service.unreported = 0;
        self.links.retain(|link| link.down != member || link.up != up);
        self.links.push(Link {
            up,
            down: member,
            up_open: true,
            down_open: true,
            confirmed: 0,
            caught_up: false,
            heard_at: self.now,
            timeout: self.rng.u64(self.ttl / 2..6 * self.ttl),
        });
        self.service_changed(member);
        self.service_changed(up);
    }
}
