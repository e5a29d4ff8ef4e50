//! The cluster to simulate.

use std::fmt;

use ha_engine::{Abilities, Discard, Settings, Tags};

use crate::Member;

/// The settings, topology, service and store of a simulated cluster.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Blueprint {
    /// What the cluster is created with.
    pub settings: Settings,
    /// Each member's tags: from one member to [`Member::LIMIT`].
    pub members: Vec<Tags>,
    /// The kind of data service.
    pub service: ServiceKind,
    /// The kind of store.
    pub store: StoreKind,
}

impl Blueprint {
    /// That many untagged members of a PostgreSQL-like service, with default settings, on etcd.
    pub fn new(members: usize) -> Self {
        Self {
            settings: Settings::default(),
            members: vec![Tags::default(); members],
            service: ServiceKind::POSTGRES,
            store: StoreKind::Etcd,
        }
    }

    /// Changes the settings.
    pub fn with_settings(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        self
    }

    /// Changes one member's tags.
    ///
    /// # Panics
    /// If the blueprint has no such member.
    pub fn with_tags(mut self, member: Member, change: impl FnOnce(&mut Tags)) -> Self {
        change(&mut self.members[member.index()]);
        self
    }

    /// Changes the kind of service.
    pub fn with_service(self, service: ServiceKind) -> Self {
        Self { service, ..self }
    }

    /// Changes the kind of store.
    pub fn with_store(self, store: StoreKind) -> Self {
        Self { store, ..self }
    }
}

impl fmt::Display for Blueprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { settings, members, service, store } = self;
        writeln!(f, "{} members on {store:?}, {service:?}\n{settings:?}", members.len())?;
        let tagged = members.iter().enumerate().filter(|(_, tags)| **tags != Tags::default());
        tagged.into_iter().try_for_each(|(i, tags)| writeln!(f, "{}: {tags:?}", Member::at(i)))
    }
}

/// How the simulated data service behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServiceKind {
    /// What it tells the engine. One that is not durable loses the end of its log in a crash.
    pub abilities: Abilities,
    /// Without timelines a service needs no bootstrap and has no identity. If it is not durable
    /// either, a diverged standby copies its upstream afresh. Any other must be rewound or cloned.
    pub timelines: bool,
    /// Whether a diverged log may be rewound.
    pub can_rewind: bool,
    /// When it may be replaced by a clone.
    pub discard: Discard,
}

impl ServiceKind {
    /// Durable, with timelines, checksums, synchronous replication and rewinding.
    pub const POSTGRES: Self = Self {
        abilities: Abilities::NONE.synchronous().durable().checksums(),
        timelines: true,
        can_rewind: true,
        discard: Discard::Never,
    };
    /// None of those.
    pub const REDIS: Self = Self::new(Abilities::NONE);
    /// Durable and synchronous, with no timelines. A diverged standby is cloned again.
    pub const MARIADB: Self = Self {
        discard: Discard::WhenDiverged,
        ..Self::new(Abilities::NONE.synchronous().durable())
    };

    /// A service without timelines, whose diverged data may be neither rewound nor discarded.
    pub const fn new(abilities: Abilities) -> Self {
        Self { abilities, timelines: false, can_rewind: false, discard: Discard::Never }
    }

    pub(crate) fn heals_itself(self) -> bool {
        !self.timelines && !self.abilities.durable
    }
}

/// How the simulated store renews and expires keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreKind {
    /// Renewals may be silent keep-alives, and keys go after `ttl`.
    Etcd,
    /// Each renewal is a write, and keys go with a session after twice the `ttl`. Also ZooKeeper.
    Consul,
    /// Each renewal is a write, and nothing ever expires.
    Kubernetes,
}
