//! What the seed decides. Targets are roles, because who leads depends on the run.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use fastrand::Rng;

use crate::{Args, Mode, StoreName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Kind {
    KillAgent,
    /// SIGTERM.
    StopAgent,
    FreezeAgent,
    KillGuard,
    FreezeGuard,
    /// The postmaster.
    KillServer,
    /// The postmaster, or all of PostgreSQL.
    FreezeServer,
    /// Every process is killed, and the host may fall silent.
    LoseHost,
    /// Every process is frozen. Not drawn in asynchronous mode, which does not withstand it.
    PauseHost,
    KillStore,
    FreezeStore,
    KillApiserver,
    FreezeApiserver,
    /// The hosts fall into two groups.
    FullPartition,
    /// Some links are cut.
    PartialPartition,
    /// Some links carry packets, or connections, in one direction only.
    OneWayPartition,
    Switchover,
    /// The host is lost, and comes back with a snapshot of its volume from an earlier round.
    RestoreVolume,
    /// The same snapshot replaces the data under the running agent.
    SwapVolume,
    /// pg_ctl promote on a standby, and a write there.
    PromoteByHand,
    /// A standby is run without standby.signal while its agent is stopped, and written to.
    WriteUnseen,
    /// Another host is started under the member's name.
    Twin,
    /// Every key is deleted. Only on etcd.
    EmptyStore,
    /// The member is started with another key prefix, under which the store is empty.
    WrongStore,
    /// Freezes the primary's agent, guard and postmaster, which only a watchdog device would
    /// withstand. Drawn only on request, to show that the soak can fail.
    DefeatFencing,
}

impl Kind {
    pub fn is_mistake(self) -> bool {
        (Self::RestoreVolume..=Self::WrongStore).contains(&self)
    }

    fn weight(self, args: &Args) -> usize {
        let kubernetes = matches!(args.store, StoreName::Kubernetes | StoreName::Configmaps);
        match self {
            Self::KillApiserver | Self::FreezeApiserver if !kubernetes => 0,
            Self::EmptyStore if args.store != StoreName::Etcd => 0,
            Self::Twin | Self::WrongStore if kubernetes => 0,
            _ if !args.only.is_empty() => args.only.contains(&self).into(),
            Self::DefeatFencing => 0,
            _ if self.is_mistake() && args.no_mistakes => 0,
            Self::PauseHost if args.mode == Mode::Async => 0,
            Self::FullPartition | Self::PartialPartition | Self::OneWayPartition => 3,
            Self::FreezeAgent | Self::LoseHost | Self::Switchover => 2,
            _ => 1,
        }
    }
}

#[derive(Debug)]
pub struct Fault {
    pub kind: Kind,
    /// The member it hits, counted on from the primary.
    pub target: usize,
    /// From the start of the round.
    pub delay: Duration,
    pub hold: Duration,
    /// Seeds the choices that are particular to the kind.
    pub details: u64,
}

/// One fault or two that overlap, and the recovery from them.
#[derive(Debug)]
pub struct Round {
    /// The wait before it, which puts the faults at a random phase of the renewals.
    pub calm: Duration,
    pub faults: Vec<Fault>,
    /// The next round follows the first write, while members may still be rejoining.
    pub hasty: bool,
}

pub struct Planner {
    rng: Rng,
    ttl: Duration,
    hasty: u8,
    full_deck: Vec<Kind>,
    /// Drawing without replacement lets a short run meet every kind.
    deck: Vec<Kind>,
}

impl Planner {
    pub fn new(args: &Args) -> Result<Self> {
        let cards = |&kind: &Kind| vec![kind; kind.weight(args)];
        let full_deck: Vec<_> = Kind::value_variants().iter().flat_map(cards).collect();
        ensure!(!full_deck.is_empty(), "none of those faults applies to this store");
        let (rng, ttl) = (Rng::with_seed(args.seed), Duration::from_secs(args.ttl.into()));
        Ok(Self { rng, ttl, hasty: args.hasty, full_deck, deck: Vec::new() })
    }

    pub fn next_round(&mut self) -> Round {
        let mut faults = vec![self.fault(Duration::ZERO)];
        // A twin whose original cannot be reached is a replacement, and takes the name for good.
        if self.rng.f64() < 0.35 && faults[0].kind != Kind::Twin {
            let delay = faults[0].hold.mul_f64(self.rng.f64());
            let second = self.fault(delay);
            // Two mistakes at once may destroy every copy of a commit.
            match second.kind.is_mistake() {
                true => self.deck.push(second.kind),
                false => faults.push(second),
            }
        }
        let hasty = self.rng.u8(..100) < self.hasty && !faults[0].kind.is_mistake();
        Round { calm: self.ttls(0.0, 0.25), faults, hasty }
    }

    fn fault(&mut self, delay: Duration) -> Fault {
        if self.deck.is_empty() {
            self.deck.clone_from(&self.full_deck);
        }
        let kind = self.deck.swap_remove(self.rng.usize(..self.deck.len()));
        let target = [0, 0, 0, 0, 1, 2][self.rng.usize(..6)];
        // Short of the deadlines, among them, or well past the takeover.
        let (least, most) = [(0.05, 0.6), (0.6, 1.2), (1.2, 2.5), (1.2, 2.5)][self.rng.usize(..4)];
        let (hold, details) = (self.ttls(least, most), self.rng.u64(..));
        match kind {
            Kind::DefeatFencing => Fault { kind, target: 0, delay, hold: self.ttl * 3, details },
            Kind::PromoteByHand | Kind::WriteUnseen => {
                Fault { kind, target: target.max(1), delay, hold, details }
            }
            // These are over at once. The time is only the window for a second fault.
            Kind::Switchover | Kind::KillGuard | Kind::KillServer => {
                Fault { kind, target, delay, hold: hold / 10, details }
            }
            _ => Fault { kind, target, delay, hold, details },
        }
    }

    fn ttls(&mut self, least: f64, most: f64) -> Duration {
        self.ttl.mul_f64(least + (most - least) * self.rng.f64())
    }
}
