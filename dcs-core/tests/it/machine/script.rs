//! One lock machine on virtual time, with the test playing the store.

use std::time::Duration;

use dcs_core::machine::{Call, Ending, Intent, LockMachine, LockState, Reply, Request, Tenure};
use dcs_core::{
    Grant, Holder, LeaderKey, LeaseRecord, Mono, Nonce, Observation, StoreError, Token, Ttl,
    Version, WriteError,
};

pub fn ms(millis: u64) -> Mono {
    Mono::ZERO + Duration::from_millis(millis)
}

pub fn ttl(seconds: u64) -> Ttl {
    Ttl::from_secs(seconds).unwrap()
}

pub fn me() -> Holder {
    Holder::new("me", Nonce(1))
}

pub fn other() -> Holder {
    Holder::new("other", Nonce(2))
}

pub fn empty() -> Observation {
    Observation::new(None, None, LeaderKey::Absent)
}

/// A lock with a `ttl` of 10 s, written at `version`.
pub fn held(holder: Holder, token: u64, version: u64) -> Observation {
    let mut record = LeaseRecord::new(holder, ttl(10)).with_token(Token(token));
    record.counter = version;
    Observation::new(Some(Version::new(version)), Some(record), LeaderKey::Written)
}

pub fn with_key(seen: &Observation, key: LeaderKey, version: u64) -> Observation {
    Observation::new(Some(Version::new(version)), seen.record.clone(), key)
}

pub fn edited(mut seen: Observation, edit: impl FnOnce(&mut LeaseRecord)) -> Observation {
    edit(seen.record.as_mut().unwrap());
    seen
}

pub fn idle(seconds: u64) -> LeaderKey {
    LeaderKey::KeptAlive { idle: Duration::from_secs(seconds) }
}

pub fn unavailable() -> StoreError {
    StoreError::Unavailable("no quorum".into())
}

pub fn written(request: &Request) -> &LeaseRecord {
    match &request.call {
        Call::Acquire { record, .. }
        | Call::Renew { record, .. }
        | Call::Release { record, .. } => record,
        Call::Observe => panic!("expected a write"),
    }
}

pub struct Script {
    pub machine: LockMachine,
    pub now: Mono,
}

impl Script {
    /// Campaigns with a `ttl` of 10 s, and has seen nothing.
    pub fn candidate() -> Self {
        let mut machine = LockMachine::new(me(), ttl(10));
        machine.set_intent(Intent::Campaign);
        Self { machine, now: Mono::ZERO }
    }

    /// Acquired token 5 at version 5, at time zero.
    pub fn holder() -> Self {
        let mut script = Self::candidate();
        script.sees(&empty());
        let acquire = script.next();
        script.grant(&acquire, 5, 5);
        script
    }

    /// Sleeps as a driver would, until the machine makes a call.
    pub fn next(&mut self) -> Request {
        loop {
            if let Some(request) = self.machine.poll(self.now) {
                return request;
            }
            let deadline = self.machine.next_deadline(self.now);
            assert!(self.now < deadline && deadline < Mono::NEVER, "spins or sleeps for ever");
            self.now = deadline;
        }
    }

    pub fn reply(&mut self, request: &Request, reply: Reply) {
        self.machine.handle(self.now, request.id, reply);
    }

    /// The next call is a read, which shows `seen`.
    pub fn sees(&mut self, seen: &Observation) {
        let request = self.next();
        assert_eq!(request.call, Call::Observe);
        self.reply(&request, Reply::Observed(Ok(seen.clone())));
    }

    /// The watch wakes it at `at`, and it reads `seen`.
    pub fn woken(&mut self, at: Mono, seen: &Observation) {
        self.now = at;
        self.machine.wake();
        self.sees(seen);
    }

    /// Answers reads with `store` until the machine writes, or has not for a minute.
    pub fn first_write(&mut self, store: impl Fn(Mono) -> Observation) -> Option<Request> {
        let until = self.now + Duration::from_secs(60);
        while self.now < until {
            let request = self.next();
            if request.call != Call::Observe {
                return Some(request);
            }
            self.reply(&request, Reply::Observed(Ok(store(self.now))));
        }
        None
    }

    /// When it first writes, while the store shows `seen`.
    pub fn writes_at(&mut self, seen: &Observation) -> Option<Mono> {
        self.first_write(|_| seen.clone()).map(|_| self.now)
    }

    pub fn grant(&mut self, request: &Request, token: u64, version: u64) {
        assert!(matches!(request.call, Call::Acquire { .. }), "{request:?}");
        let grant = Grant::new(Version::new(version), Token(token));
        self.reply(request, Reply::Acquired(Ok(grant)));
    }

    pub fn renewed(&mut self, request: &Request, version: u64) {
        assert!(matches!(request.call, Call::Renew { .. }), "{request:?}");
        self.reply(request, Reply::Renewed(Ok(Version::new(version))));
    }

    pub fn fail(&mut self, request: &Request, error: WriteError) {
        let reply = match request.call {
            Call::Observe => Reply::Observed(Err(unavailable())),
            Call::Acquire { .. } => Reply::Acquired(Err(error)),
            Call::Renew { .. } => Reply::Renewed(Err(error)),
            Call::Release { .. } => Reply::Released(Err(error)),
        };
        self.reply(request, reply);
    }

    /// Refuses the next call, and shows `seen` to the read that follows.
    pub fn refused_then_sees(&mut self, seen: &Observation) {
        let write = self.next();
        self.fail(&write, WriteError::Refused);
        self.sees(seen);
    }

    pub fn tenure(&self) -> Option<Tenure> {
        self.machine.tenure(self.now)
    }

    /// The running term's token, and when the renewal that it rests on was sent.
    pub fn term(&self) -> Option<(u64, Mono)> {
        self.tenure().map(|tenure| (tenure.token.0, tenure.lease.renewed_at))
    }

    pub fn state(&self) -> LockState<'_> {
        self.machine.state(self.now)
    }

    pub fn ending(&self) -> Option<Ending> {
        self.machine.last_ending().map(|(_, ending)| ending.clone())
    }
}
