//! A store for one client. With no rival, each compare-and-swap finds the version that it expects.

use dcs_core::machine::{Call, Reply};
use dcs_core::{Grant, LeaderKey, LeaseRecord, Observation, Token, Version};
use ha_engine::records::Cluster;
use ha_engine::{Effect, Input};

#[derive(Default)]
pub struct Store {
    revision: u64,
    lock: Option<(Version, LeaseRecord)>,
    cluster: Cluster,
}

impl Store {
    pub fn serve(&mut self, effect: Effect) -> Option<Input> {
        self.revision += 1;
        let version = Version::new(self.revision);
        Some(match effect {
            Effect::Lock(request) => Input::Lock(request.id, self.call(request.call, version)),
            Effect::Load { id, .. } => Input::Loaded {
                id,
                result: Ok(self.cluster.clone()),
                wall_clock: Default::default(),
            },
            Effect::Write { id, value, .. } => {
                self.cluster.set(value, version.clone());
                Input::Written(id, Ok(version))
            }
            Effect::Announce { id, member, .. } => {
                self.cluster.members.insert("solo".into(), Ok(member));
                Input::Announced(id, Ok(()))
            }
            _ => return None,
        })
    }

    fn call(&mut self, call: Call, version: Version) -> Reply {
        let (record, reply) = match call {
            Call::Observe => {
                let (version, record) = self.lock.clone().unzip();
                let held = record.as_ref().is_some_and(|record| !record.released);
                let key = if held { LeaderKey::Written } else { LeaderKey::Absent };
                return Reply::Observed(Ok(Observation::new(version, record, key)));
            }
            Call::Acquire { mut record, .. } => {
                let token = *record.token.get_or_insert(Token(self.revision));
                (record, Reply::Acquired(Ok(Grant::new(version.clone(), token))))
            }
            Call::Renew { record, .. } => (record, Reply::Renewed(Ok(version.clone()))),
            Call::Release { record, .. } => (record, Reply::Released(Ok(()))),
        };
        self.lock = Some((version, record));
        reply
    }
}
