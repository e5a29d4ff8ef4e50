//! Replication slots: one for each other member and each permanent name, on every member that may
//! lead, so that a failover loses no log that someone still needs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use dcs_core::RecordName;
use ha_engine::records::{ReplicationState, value_of};
use ha_engine::{Fields, Position, SyncRule};
use serde_json::{Value, json};

use super::context::Context;
use super::error::Result;
use super::files;
use super::look::Look;
use super::names::slot_name;
use super::observation::Slot;
use super::run::{Line, Run};
use super::server::Server;
use super::wal::format_lsn;

const CREATE: &str = "SELECT pg_create_physical_replication_slot($1, true)";
const DROP: &str = "SELECT pg_drop_replication_slot($1)";
/// Lists the slots that are the agent's to drop. Nothing in a slot shows who made it.
const OWN_SLOTS: &str = "ha-postgres.slots";

#[derive(Default)]
pub struct Retention {
    /// When each member's slot last had its member, if that has ever been worked out.
    members: Option<BTreeMap<String, Instant>>,
    /// Since when each slot that nobody asked for has been idle.
    unwanted: BTreeMap<String, Instant>,
    /// Those of them that are someone else's, and have been reported.
    reported: BTreeSet<String>,
}

enum Step {
    Create,
    Drop,
    Renew,
    Advance(Position),
}

impl Server {
    /// One field of the `status` record.
    fn published(&self, key: &str) -> Value {
        let status = self.status();
        let record = status.as_ref().and_then(|status| value_of(&status.cluster.as_ref()?.status));
        record.and_then(|record| record.other.get(key)).cloned().unwrap_or_default()
    }

    /// The slots of the live members, this one included, and of those that left a short while ago.
    fn member_slots(&self, leads: bool) -> BTreeSet<String> {
        let (context, now) = (self.context(), Instant::now());
        let (silent, streaming): (Vec<_>, Vec<_>) =
            self.peers().into_iter().partition(|(_, member)| member.tags.nostream);
        let live = streaming
            .iter()
            .map(|(name, _)| slot_name(name))
            .chain([slot_name(&context.settings.name)]);
        let listed: Vec<String> =
            serde_json::from_value(self.published("retain_slots")).unwrap_or_default();
        let has_read_store = self.status().is_some_and(|status| status.cluster.is_some());

        let retention = &mut self.memory().retention;
        // The leader keeps the clock, and a new one starts it again.
        let own_clock = retention.members.take().filter(|_| leads);
        let mut seen =
            own_clock.unwrap_or_else(|| listed.iter().map(|name| (slot_name(name), now)).collect());
        seen.retain(|_, at| now - *at < context.slots.member_ttl);
        seen.retain(|slot, _| silent.iter().all(|(name, _)| slot_name(name) != *slot));
        seen.extend(live.map(|slot| (slot, now)));
        let names = seen.keys().cloned().collect();
        retention.members = has_read_store.then_some(seen);
        names
    }

    fn wanted_slots(&self, leads: bool) -> BTreeSet<String> {
        let context = self.context();
        let (name, mut wanted) = (&context.settings.name, self.member_slots(leads));
        if !context.options.use_slots {
            return BTreeSet::new();
        }
        let may_lead = self.status().is_none_or(|status| status.member.tags.failover_priority > 0);
        if !leads && (!may_lead || context.slots.member_ttl.is_zero()) {
            let mut followers = self.peers();
            followers.retain(|_, member| {
                member.tags.replicatefrom.as_deref() == Some(name) && !member.tags.nostream
            });
            wanted = followers.keys().map(|name| slot_name(name)).collect();
        }
        if leads || (may_lead && !self.lives_on_archive()) {
            wanted.extend(context.slots.permanent.iter().cloned());
        }
        wanted.remove(&slot_name(name));
        wanted
    }

    /// `slots` and `retain_slots` of the `status` record, by which standbys keep their copies.
    pub fn slot_fields(&self, look: &Look) -> Fields {
        let (context, mut fields) = (self.context(), Fields::new());
        if !context.options.use_slots {
            return fields;
        }
        let wanted = self.wanted_slots(true);
        let kept = look
            .seen
            .slots
            .iter()
            .filter(|slot| slot.kind == "physical" && wanted.contains(&slot.name));
        let mut positions: BTreeMap<_, _> =
            kept.filter_map(|slot| Some((slot.name.clone(), slot.restart?))).collect();
        positions.insert(slot_name(&context.settings.name), look.position);
        fields.insert("slots".into(), json!(positions));
        if !context.slots.member_ttl.is_zero() {
            fields.insert("retain_slots".into(), json!(self.member_slots(true)));
        }
        fields
    }

    /// Makes the slots that a primary needs, before any standby is pointed at it.
    pub async fn create_slots(&self, run: &Run, rule: &SyncRule) -> Result<()> {
        let context = self.context();
        let mut wanted = self.wanted_slots(true);
        wanted.extend(
            rule.standbys.iter().map(|name| slot_name(name)).filter(|_| context.options.use_slots),
        );
        for slot in &self.look(run, Line::Actions).await?.seen.slots {
            wanted.remove(&slot.name);
        }
        for name in wanted {
            // Being short of slots is no reason to be without a primary.
            if let Err(error) = self.carry_out(run, &name, &Step::Create).await {
                tracing::warn!("cannot create the slot {name}: {error}");
            }
        }
        Ok(())
    }

    /// Asks the server only if the probe's last look shows something to do.
    pub async fn tend_slots(&self, run: &Run, last: &Look) -> Result<()> {
        self.note_own_slots(run, last).await?;
        if self.slot_steps(run, last).is_empty() {
            return Ok(());
        }
        let mut outcome = Ok(());
        for (name, step) in self.slot_steps(run, &*self.look(run, Line::Actions).await?) {
            outcome = outcome.and(self.carry_out(run, &name, &step).await);
        }
        outcome
    }

    /// A physical slot is the agent's from when it is a member's or is listed in `slots`, until it
    /// is gone. Any other has a consumer that may only be pausing.
    async fn note_own_slots(&self, run: &Run, look: &Look) -> Result<()> {
        let context = self.context();
        let (path, owner) = (context.settings.data_dir.join(OWN_SLOTS), context.settings.owner);
        let known = run.state().own_slots.clone();
        let before = match known {
            Some(known) => known,
            None => {
                let path = path.clone();
                let text = files::blocking(move || files::read(&path)).await?.unwrap_or_default();
                String::from_utf8_lossy(&text).split_whitespace().map(Into::into).collect()
            }
        };
        let mut named = self.member_slots(leads(run, look));
        named.extend(context.slots.permanent.iter().filter(|_| context.options.use_slots).cloned());
        let physical = look.seen.slots.iter().filter(|slot| slot.kind == "physical");
        let own: BTreeSet<_> = physical
            .map(|slot| slot.name.clone())
            .filter(|name| before.contains(name) || named.contains(name))
            .collect();
        // Even on a full disk, which dropping a slot may cure.
        run.state().own_slots = Some(own.clone());
        if own != before {
            let text: String = own.iter().map(|name| format!("{name}\n")).collect();
            if let Err(error) =
                files::blocking(move || owner.write_durably(&path, text.as_bytes())).await
            {
                tracing::warn!("cannot note which slots are the agent's: {error}");
            }
        }
        Ok(())
    }

    fn slot_steps(&self, run: &Run, look: &Look) -> Vec<(String, Step)> {
        let context = self.context();
        let leads = leads(run, look);
        let mut missing = self.wanted_slots(leads);
        let targets = self.slot_targets(leads);
        let (mut steps, mut unwanted) = (Vec::new(), Vec::new());
        for slot in &look.seen.slots {
            let is_wanted = missing.remove(&slot.name);
            if slot.active || slot.self_managed || is_ignored(&context, slot) {
                continue;
            }
            let reachable = look.standby().map_or(Some(look.position), |standby| standby.replayed);
            let target = targets.get(&slot.name).copied().min(reachable);
            let is_members = !context.slots.permanent.contains(&slot.name);
            match (is_wanted, target) {
                (false, _) => unwanted.push(slot.name.clone()),
                _ if slot.kind != "physical" => {}
                // What a former primary's slot holds would keep the new one from vacuuming.
                _ if (!leads && slot.holds_rows)
                    || (is_members && (slot.lost || slot.restart.is_none())) =>
                {
                    steps.push((slot.name.clone(), Step::Renew));
                }
                (true, Some(target)) if slot.restart.is_some_and(|restart| restart < target) => {
                    steps.push((slot.name.clone(), Step::Advance(target)));
                }
                _ => {}
            }
        }
        let own = run.state().own_slots.clone().unwrap_or_default();
        let (due, others): (BTreeSet<_>, _) =
            self.idle_for_long(unwanted).into_iter().partition(|name| own.contains(name));
        self.report_slots(others);
        steps.extend(due.into_iter().map(|name| (name, Step::Drop)));
        steps.extend(missing.into_iter().map(|name| (name, Step::Create)));
        steps
    }

    /// How far idle slots may be moved: a standby's as the leader says, and the leader's as far as a
    /// member has come that streams from another.
    fn slot_targets(&self, leads: bool) -> BTreeMap<String, Position> {
        if !leads {
            return serde_json::from_value(self.published("slots")).unwrap_or_default();
        }
        let cascaded = self.peers().into_iter().filter(|(_, member)| {
            member.tags.replicatefrom.is_some()
                && member.replication_state == Some(ReplicationState::Streaming)
        });
        cascaded.filter_map(|(name, member)| Some((slot_name(&name), member.position?))).collect()
    }

    fn report_slots(&self, others: BTreeSet<String>) {
        let reported = &mut self.memory().retention.reported;
        for name in others.difference(reported) {
            tracing::warn!(
                "the slot {name} is idle and holds WAL back; drop it if it has no consumer, or list \
                 it under ignore_slots"
            );
        }
        *reported = others;
    }

    /// A slot that has just been made gets a while for its client to connect, or its member to appear.
    fn idle_for_long(&self, mut unwanted: Vec<String>) -> Vec<String> {
        let (context, now) = (self.context(), Instant::now());
        // A record that was refused may be the one that names them.
        let is_refused = self.status().is_some_and(|status| {
            status.cluster.as_ref().is_some_and(|it| it.fault(RecordName::Config).is_some())
        });
        if context.config.settings().pause || is_refused {
            unwanted.clear();
        }
        let idle_since = &mut self.memory().retention.unwanted;
        idle_since.retain(|name, _| unwanted.contains(name));
        unwanted
            .retain(|name| now - *idle_since.entry(name.clone()).or_insert(now) >= context.ttl());
        unwanted
    }

    async fn carry_out(&self, run: &Run, name: &str, step: &Step) -> Result<()> {
        let connection = self.line(run, Line::Actions).await?;
        if matches!(step, Step::Drop | Step::Renew) {
            connection.execute(DROP, &[&name]).await?;
        }
        match step {
            Step::Drop => tracing::info!(
                "dropped the slot {name}, which is no longer needed for a member or for slots"
            ),
            Step::Create | Step::Renew => match connection.execute(CREATE, &[&name]).await {
                Err(error)
                    if error.code() != Some(&tokio_postgres::error::SqlState::DUPLICATE_OBJECT) =>
                {
                    return Err(error.into());
                }
                _ => tracing::debug!("created the slot {name}"),
            },
            Step::Advance(target) => {
                let advance = "SELECT pg_replication_slot_advance($1, $2::text::pg_lsn)";
                connection.execute(advance, &[&name, &format_lsn(*target)]).await?;
            }
        }
        Ok(())
    }
}

fn leads(run: &Run, look: &Look) -> bool {
    let role = run.state().plan.as_ref().map(|plan| plan.role.clone());
    look.standby().is_none() || role == Some(super::conf::Role::Promoting)
}

fn is_ignored(context: &Context, slot: &Slot) -> bool {
    let has = |(key, value): &(String, String)| match key.as_str() {
        "name" => slot.name == *value,
        "type" => slot.kind == *value,
        "database" => slot.database.as_ref() == Some(value),
        _ => slot.plugin.as_ref() == Some(value),
    };
    context.slots.ignored.iter().any(|terms| terms.iter().all(has))
}
