//! Makes a plan from a seed.
//!
//! Each seed draws on its own few kinds of fault, and sends them in bursts, because bugs hide where
//! the same few things happen together again and again.

use std::time::Duration;

use dcs_core::Ttl;
use fastrand::Rng;
use ha_engine::{Abilities, Discard, Settings, SyncMode, Tags};

use crate::episodes::{Beat, EPISODES, MISTAKES};
use crate::plan::{MOST_STEPS, STORM};
use crate::world::clock::MOST_DRIFT;
use crate::{
    Blueprint, Cue, Deed, Fault, Member, Members, Operation, Plan, ServiceKind, Step, StoreKind,
    Target,
};

const FEWEST_FAULTS: usize = 5;
const SYNC_MODES: [SyncMode; 5] =
    [SyncMode::Off, SyncMode::On, SyncMode::On, SyncMode::Quorum, SyncMode::Quorum];
const CUES: [Cue; 11] = [
    Cue::Race,
    Cue::LockWon,
    Cue::Vote,
    Cue::Promotion,
    Cue::Lead,
    Cue::SyncRecordWrite,
    Cue::FailsafeRecordWrite,
    Cue::SetSync,
    Cue::Failsafe,
    Cue::Demotion,
    Cue::Copy,
];

impl Plan {
    /// The plan of one seed, on a cluster that the seed also chooses.
    pub fn from_seed(seed: u64) -> Self {
        Self::with_members(None, seed)
    }

    /// The same, starting with a given number of members if there is one.
    pub fn with_members(members: Option<usize>, seed: u64) -> Self {
        let mut plan = Self::without_mistakes(members, seed);
        let mut dice = Dice::new(seed, 3);
        if dice.chance(35) {
            plan.blueprint.service = dice.service();
        }
        plan.add_mistakes();
        plan
    }

    /// The same with faults only, and only on PostgreSQL and Redis.
    pub fn without_mistakes(members: Option<usize>, seed: u64) -> Self {
        let mut dice = Dice::new(seed, 1);
        let drawn = dice.pick(&[1, 2, 2, 3, 3, 3, 3, 3, 3, 4, 4, 5, 5, 6, 7]);
        let blueprint = dice.blueprint(members.unwrap_or(drawn));
        Self::generate(blueprint, seed, true)
    }

    /// The plan of one seed on a given cluster, whose settings and tags no step changes.
    pub fn for_blueprint(blueprint: Blueprint, seed: u64) -> Self {
        let mut plan = Self::generate(blueprint, seed, false);
        plan.add_mistakes();
        plan
    }

    fn generate(blueprint: Blueprint, seed: u64, reconfigure: bool) -> Self {
        let (ttl, members) = (blueprint.settings.ttl, blueprint.members.len());
        let mut steps = Storm { dice: Dice::new(seed, 2), ttl, members, reconfigure }.steps();
        steps.sort_by_key(|step| step.at);
        Self { seed, blueprint, steps }
    }

    /// Half of all plans have mistakes, some of them with few faults to drown them.
    fn add_mistakes(&mut self) {
        let (ttl, members) = (self.blueprint.settings.ttl, self.blueprint.members.len());
        let mut storm = Storm { dice: Dice::new(self.seed, 4), ttl, members, reconfigure: false };
        if storm.dice.chance(50) {
            let kept = storm.dice.pick(&[20, 50, 100]);
            self.steps.retain(|step| {
                step.deed == Deed::Operate(Operation::Resume) || storm.dice.chance(kept)
            });
            self.steps.extend(storm.mistakes());
            self.steps.truncate(MOST_STEPS);
            self.steps.sort_by_key(|step| step.at);
        }
    }
}

struct Dice(Rng);

impl Dice {
    /// The seed gives each `stream` numbers of its own.
    fn new(seed: u64, stream: u64) -> Self {
        Self(Rng::with_seed(Rng::with_seed(seed).u64(..) ^ stream << 32))
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.0.u8(..100) < percent
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Draws 32 bits on every platform, so that a seed means the same everywhere.
    fn below(&mut self, limit: usize) -> usize {
        self.0.u32(..limit.max(1) as u32) as usize
    }

    fn ttl(&mut self, seconds: &[u64]) -> Ttl {
        Ttl::from_secs(self.pick(seconds)).unwrap_or(Ttl::MIN)
    }

    fn blueprint(&mut self, members: usize) -> Blueprint {
        let ttl = self.ttl(&[2, 3, 5, 10, 10, 10, 30]);
        let mut settings = Settings::default();
        settings.ttl = ttl;
        settings.maximum_lag_on_failover = self.pick(&[1 << 20, 1 << 20, 1 << 14, 1 << 30]);
        settings.check_timeline = self.chance(80);
        settings.failsafe_mode = self.chance(65);
        settings.synchronous_mode = self.pick(&SYNC_MODES);
        settings.synchronous_mode_strict = self.chance(20);
        settings.synchronous_node_count = self.pick(&[1, 1, 1, 2, 2, 3]);
        settings.maximum_lag_on_syncnode = self.chance(20).then_some(1 << 16);
        settings.primary_start_timeout = ttl.duration() * self.pick(&[0, 1, 30, 30]);
        settings.primary_stop_timeout = self.chance(20).then_some(ttl.duration());
        settings.max_timelines_history = self.chance(10).then_some(2);
        let tagged = self.chance(30);
        let tags = |index| if tagged && index > 0 { self.tags(members) } else { Tags::default() };
        Blueprint {
            settings,
            members: (0..members).map(tags).collect(),
            service: match self.below(20) {
                0 | 1 => ServiceKind::REDIS,
                2 => ServiceKind { can_rewind: false, ..ServiceKind::POSTGRES },
                _ => ServiceKind::POSTGRES,
            },
            store: self.pick(&[StoreKind::Etcd, StoreKind::Consul, StoreKind::Kubernetes]),
        }
    }

    /// Any kind of service that the API allows.
    fn service(&mut self) -> ServiceKind {
        let mut abilities = Abilities::NONE;
        (abilities.synchronous, abilities.durable) = (self.chance(75), self.chance(75));
        abilities.checksums = self.chance(50);
        let mut kind = ServiceKind::new(abilities);
        (kind.timelines, kind.can_rewind) = (self.chance(50), self.chance(60));
        kind.discard =
            self.pick(&[Discard::Never, Discard::AfterFailedRewind, Discard::WhenDiverged]);
        kind
    }

    fn tags(&mut self, members: usize) -> Tags {
        let mut tags = Tags::default();
        tags.failover_priority = self.pick(&[0, 1, 1, 2, 3]);
        tags.sync_priority = self.pick(&[0, 1, 1, 2, 3]);
        tags.clonefrom = self.chance(25);
        tags.replicatefrom = self.chance(20).then(|| Member::at(self.below(members)).name().into());
        tags
    }
}

struct Storm {
    dice: Dice,
    ttl: Ttl,
    members: usize,
    reconfigure: bool,
}

impl Storm {
    fn steps(mut self) -> Vec<Step> {
        let mut steps = Vec::new();
        if self.dice.chance(50) {
            for member in (0..self.members).map(Member::at) {
                let fault = Fault::ClockDrift(self.dice.pick(&[-MOST_DRIFT, MOST_DRIFT]));
                let deed =
                    Deed::Inject { target: Target::These(member.into()), fault, lasts: None };
                steps.push(Step { at: Duration::ZERO, cue: None, deed });
            }
        }
        let faults: Vec<_> = (0..3 + self.dice.below(10)).map(|_| self.fault()).collect();
        let operations: Vec<_> = (0..self.dice.below(5)).map(|_| self.dice.below(100)).collect();
        for _ in 0..self.dice.below(3) {
            self.add_episode(&EPISODES, &mut steps);
        }
        let (wanted, mut certain) = (steps.len() + 5 + self.dice.below(35), 0);
        while steps.len() < wanted || certain < FEWEST_FAULTS {
            let start = self.span(0, u64::from(STORM - 2) * 100);
            for _ in 0..=self.dice.below(5) {
                let spread = self.dice.pick(&[0, 10, 100, 190]);
                let at = start + self.span(0, spread);
                let short = certain < FEWEST_FAULTS;
                let cue = (!short && self.dice.chance(35)).then(|| self.dice.pick(&CUES));
                if short || operations.is_empty() || self.dice.chance(75) {
                    let fault = self.dice.pick(&faults);
                    steps.push(Step { at, cue, deed: self.injection(fault, cue.is_some()) });
                    certain += usize::from(cue.is_none());
                    continue;
                }
                let kind = self.dice.pick(&operations);
                let operation = self.operation(kind);
                steps.push(Step { at, cue, deed: Deed::Operate(operation) });
                if operation == Operation::Pause {
                    let at = at + self.span(0, 500);
                    steps.push(Step { at, cue: None, deed: Deed::Operate(Operation::Resume) });
                }
            }
        }
        steps.truncate(MOST_STEPS * 2 / 3);
        steps
    }

    fn mistakes(&mut self) -> Vec<Step> {
        let mut steps = Vec::new();
        for _ in 0..self.dice.below(3) {
            self.add_episode(&MISTAKES, &mut steps);
        }
        for _ in 0..=self.dice.below(4) {
            let at = self.span(200, u64::from(STORM - 2) * 100);
            let age = self.dice.pick(&[0, 1, 3, 10, 30, 100, 250]);
            let (member, cue) =
                (self.member(), self.dice.chance(25).then(|| self.dice.pick(&CUES)));
            let fault = self.dice.pick(&[
                Fault::DiskRestored(age),
                Fault::DiskRestored(age),
                Fault::DiskSwapped(age),
                Fault::PromotedByHand,
                Fault::StartedWritable,
                Fault::ForkedUnseen,
                Fault::Twin,
                Fault::CopiedTwin,
                Fault::WrongStore,
            ]);
            let operation = self.dice.pick(&[
                Operation::EmptyStore,
                Operation::RestoreStore(age),
                Operation::AcceptData(member),
            ]);
            let deed = if self.dice.chance(70) {
                self.injection(fault, cue.is_some())
            } else {
                Deed::Operate(operation)
            };
            steps.push(Step { at, cue, deed });
        }
        if self.dice.chance(15) {
            self.add_promotion_in_a_pause(&mut steps);
        }
        steps
    }

    fn add_promotion_in_a_pause(&mut self, steps: &mut Vec<Step>) {
        let mut at = self.span(200, u64::from(STORM - 6) * 100);
        let (standby, lasts) = (Target::Standby(self.dice.below(2)), Some(self.span(0, 400)));
        let inject = |target, fault| Deed::Inject { target, fault, lasts };
        for deed in [
            inject(Target::Standby(0), Fault::SlowReplica),
            Deed::Operate(Operation::Pause),
            inject(Target::Primary, self.dice.pick(&[Fault::ServiceCrash, Fault::Isolated])),
            inject(standby, Fault::PromotedByHand),
            Deed::Operate(Operation::Resume),
        ] {
            steps.push(Step { at, cue: None, deed });
            at += self.span(0, 100);
        }
    }

    fn add_episode(&mut self, episodes: &[&[Beat]], steps: &mut Vec<Step>) {
        let start = self.span(100, u64::from(STORM - 6) * 100);
        for &Beat(cue, target, fault, ref after, ref lasts) in self.dice.pick(episodes) {
            let at = start + self.span(*after.start(), *after.end());
            let lasts = Some(self.span(*lasts.start(), *lasts.end()));
            steps.push(Step { at, cue, deed: Deed::Inject { target, fault, lasts } });
        }
    }

    /// A time between two shares of `ttl`, in percent.
    fn span(&mut self, least: u64, most: u64) -> Duration {
        let millis = |percent| self.ttl.percent(percent).as_millis() as u64;
        Duration::from_millis(self.dice.0.u64(millis(least)..=millis(most)))
    }

    fn member(&mut self) -> Member {
        Member::at(self.dice.below(self.members))
    }

    fn some(&mut self) -> Members {
        if self.dice.chance(30) { Members::ALL } else { Members::from_bits(self.dice.0.u8(1..128)) }
    }

    fn injection(&mut self, fault: Fault, cued: bool) -> Deed {
        let (fault, shared) = match fault {
            Fault::Partition(_) => (Fault::Partition(self.some()), false),
            Fault::Mute(_) => (Fault::Mute(self.some()), false),
            Fault::Deaf(_) => (Fault::Deaf(self.some()), false),
            Fault::StoreCut | Fault::StoreErrors | Fault::StoreLossy | Fault::StoreSlow(_) => {
                (fault, self.dice.chance(40))
            }
            Fault::DiskLost | Fault::Twin | Fault::CopiedTwin => (fault, false),
            _ => (fault, self.dice.chance(10)),
        };
        let target = match self.dice.below(10) {
            _ if shared => Target::These(self.some()),
            0..7 if cued => Target::Cued,
            0..5 | 7 => Target::Primary,
            _ => Target::Standby(self.dice.below(Member::LIMIT)),
        };
        let (least, most) = self.dice.pick(&[(0, 10), (10, 70), (70, 150), (100, 300), (200, 700)]);
        let gone = matches!(fault, Fault::PowerOff | Fault::Leaves) && self.dice.chance(8);
        Deed::Inject { target, fault, lasts: (shared || !gone).then(|| self.span(least, most)) }
    }

    fn fault(&mut self) -> Fault {
        let (percent, drift) = (self.dice.0.u8(1..30), self.dice.0.i8(-MOST_DRIFT..=MOST_DRIFT));
        self.dice.pick(&[
            Fault::StoreCut,
            Fault::StoreCut,
            Fault::StoreCut,
            Fault::StoreErrors,
            Fault::StoreLosesReplies,
            Fault::StoreLossy,
            Fault::StoreSlow(percent),
            Fault::SlowReplies(percent),
            Fault::LateWrites,
            Fault::HeldWrites,
            Fault::StaleReads,
            Fault::SilentWatches,
            Fault::KeysDropped,
            Fault::KeysLinger,
            Fault::CountdownRestarts,
            Fault::Isolated,
            Fault::Isolated,
            Fault::Partition(Members::ALL),
            Fault::Partition(Members::ALL),
            Fault::Mute(Members::ALL),
            Fault::Deaf(Members::ALL),
            Fault::SlowPeers,
            Fault::ApiCut,
            Fault::ReplicationCut,
            Fault::SlowReplica,
            Fault::ClockDrift(drift),
            Fault::VmPaused,
            Fault::VmPaused,
            Fault::PowerOff,
            Fault::PowerOff,
            Fault::PowerOff,
            Fault::DiskLost,
            Fault::AgentKilled,
            Fault::AgentKilled,
            Fault::AgentFrozen,
            Fault::AgentFrozen,
            Fault::Leaves,
            Fault::GuardKilled,
            Fault::GuardFrozen,
            Fault::NoFencing,
            Fault::ServiceCrash,
            Fault::CrashLoop,
            Fault::ServiceFrozen,
            Fault::DiskHung,
            Fault::DiskFull,
            Fault::Busy(2 * percent),
            Fault::SlowActions,
            Fault::FailingActions,
            Fault::HeldActions,
        ])
    }

    /// An operation of the kind that `kind`, below 100, stands for.
    fn operation(&mut self, kind: usize) -> Operation {
        let (member, later, seconds) = (self.member(), self.span(0, 300), self.ttl.as_secs());
        let dice = &mut self.dice;
        match if self.reconfigure { kind } else { kind % 60 } {
            0..15 => Operation::Switchover {
                to: dice.chance(60).then_some(member),
                after: dice.chance(30).then_some(later),
            },
            15..22 => Operation::Failover(member),
            22..25 => Operation::FailoverVouched(member),
            25..28 => Operation::CancelRequest,
            28..38 => Operation::Pause,
            38..43 => Operation::Restart(member),
            43..48 => Operation::Reinitialize(member),
            48..52 => Operation::DeleteLock,
            52..60 => Operation::Traffic(dice.pick(&[0, 0, 1000, 100_000, 10_000_000])),
            60..66 => Operation::SetTtl(dice.ttl(&[seconds / 2, seconds, seconds * 2])),
            66..74 => Operation::SetSyncMode(dice.pick(&SYNC_MODES)),
            74..77 => Operation::SetStrict(dice.chance(50)),
            77..83 => Operation::SetSyncCount(1 + dice.below(3)),
            83..88 => Operation::SetFailsafe(dice.chance(50)),
            88..91 => Operation::SetFailoverPriority(member, dice.pick(&[0, 1, 2])),
            91..95 => Operation::SetSyncPriority(member, dice.pick(&[0, 1, 2])),
            _ => Operation::Join,
        }
    }
}
