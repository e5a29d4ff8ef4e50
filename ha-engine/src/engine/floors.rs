//! The leader's record of what each member has had on its disk.
//!
//! A standby confirms positions that may fall inside an entry, and a crash takes back the part of
//! an entry. So a floor is always one of the primary's own landmarks that the standby has passed.

use std::collections::BTreeMap;

use super::MemberContext;
use crate::records::Floor;
use crate::{Id, Landmark, Name, Report};

#[derive(Debug, Default)]
pub(super) struct Floors {
    floors: BTreeMap<Name, Floor>,
    /// For each standby that is behind, the landmark that will be its next floor.
    awaited: BTreeMap<Name, Landmark>,
    /// The last report taken in.
    seen: Option<Id>,
}

impl Floors {
    /// Takes in a report of the running primary, and returns the floors to publish.
    pub fn update(&mut self, cx: &MemberContext, report: &Report) -> &BTreeMap<Name, Floor> {
        let (id, _) = cx.service.reported();
        let (proof, own) = (cx.proof(), cx.landmark(report));
        let Some((claim, own)) = proof.claim.zip(own).filter(|_| self.seen != Some(id)) else {
            return &self.floors;
        };
        if self.seen.replace(id).is_none() {
            self.floors = proof.floors().map(|(name, floor)| (name.clone(), floor)).collect();
        }
        self.floors.retain(|name, floor| claim.members.get(name) == Some(&floor.data_id));
        self.awaited.retain(|name, _| report.replicas.iter().any(|it| it.name == *name));
        self.floors.insert(cx.name.clone(), Floor { landmark: own, data_id: cx.stamping.id() });
        for replica in report.replicas.iter().filter(|it| !report.is_name_shared(&it.name)) {
            let Some(&data_id) = claim.members.get(&replica.name) else { continue };
            let awaited = self.awaited.entry(replica.name.clone()).or_insert(own);
            if let Some(landmark) =
                [own, *awaited].into_iter().find(|it| it.position <= replica.flushed)
            {
                self.floors.insert(replica.name.clone(), Floor { landmark, data_id });
                *awaited = own;
            }
        }
        &self.floors
    }
}
