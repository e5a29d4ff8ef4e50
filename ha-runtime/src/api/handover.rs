//! `/switchover`, `/failover` and `/accept-data`. The API writes the request and waits; the engines decide.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use dcs_core::RecordName;
use ha_engine::eligibility::{Grounds, Reason, Verdict};
use ha_engine::records::{
    Cluster, FailoverRequest, MemberRole, MemberState, RecordValue, value_of,
};
use ha_engine::{Name, Status};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::Candidacy;
use super::routes::{Api, Outcome, Refusal, Shared, parse, records_of, refuse};

/// The body of `POST /switchover`, `POST /failover` and `POST /accept-data`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Handover {
    /// The present leader. A switchover needs it, and it makes a failover a switchover.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leader: Option<String>,
    /// The member that is to take over. A failover needs it.
    #[serde(alias = "member", skip_serializing_if = "Option::is_none")]
    pub candidate: Option<String>,
    /// When to switch over, in ISO 8601 with a time zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduled_at: Option<String>,
    /// The operator vouches that the old primary is down, where the engine cannot know.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub old_primary_is_down: bool,
}

impl Handover {
    fn into_request(self) -> Result<FailoverRequest, Refusal> {
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let mut request = FailoverRequest::default();
        request.leader = given(self.leader).map(Name::from);
        request.candidate = given(self.candidate).map(Name::from);
        request.scheduled_at = given(self.scheduled_at).as_deref().map(future_time).transpose()?;
        request.old_primary_is_down = self.old_primary_is_down;
        Ok(request)
    }
}

pub(super) fn future_time(text: &str) -> Result<Timestamp, Refusal> {
    match text.trim().parse::<Timestamp>() {
        Ok(time) if time > Timestamp::now() => Ok(time),
        Ok(_) => refuse(StatusCode::UNPROCESSABLE_ENTITY, format!("{text:.80} is in the past")),
        Err(_) if text.trim().parse::<jiff::civil::DateTime>().is_ok() => {
            refuse(StatusCode::BAD_REQUEST, format!("{text:.80} needs a time zone, such as +00:00"))
        }
        Err(_) => refuse(
            StatusCode::UNPROCESSABLE_ENTITY,
            format!("{text:.80} is no time such as 2030-01-01T10:00:00+00:00"),
        ),
    }
}

pub(super) async fn switchover(State(api): Shared, body: Bytes) -> Outcome {
    let request = parse::<Handover>(&body)?.into_request()?;
    if request.leader.is_none() {
        return refuse(StatusCode::BAD_REQUEST, "a switchover must name the present leader");
    }
    hand_over(&api, request).await
}

pub(super) async fn failover(State(api): Shared, body: Bytes) -> Outcome {
    let request = parse::<Handover>(&body)?.into_request()?;
    if request.candidate.is_none() {
        return refuse(StatusCode::BAD_REQUEST, "a failover must name a candidate");
    }
    if request.scheduled_at.is_some() {
        return refuse(StatusCode::BAD_REQUEST, "a failover cannot be scheduled");
    }
    hand_over(&api, request).await
}

pub(super) async fn accept_data(State(api): Shared, body: Bytes) -> Outcome {
    let asked = parse::<Handover>(&body)?.into_request()?;
    let Some(name) =
        asked.candidate.filter(|_| asked.leader.is_none() && asked.scheduled_at.is_none())
    else {
        return refuse(
            StatusCode::BAD_REQUEST,
            "name the member as the candidate, with no leader and no time",
        );
    };
    let status = api.agent.status();
    let cluster = records_of(&status)?;
    if name != api.agent.shared.name && !cluster.knows(&name) {
        return refuse(StatusCode::PRECONDITION_FAILED, format!("{name} is not a member"));
    }
    if status.leader.as_ref() == Some(&name) && cluster.member(&name).is_some_and(|it| it.leader) {
        return refuse(StatusCode::BAD_REQUEST, format!("{name} is the leader already"));
    }
    let mut request = FailoverRequest::accept_data(name.clone(), cluster, Timestamp::now());
    request.old_primary_is_down = asked.old_primary_is_down;
    let value = RecordValue::Failover(Arc::new(request));
    api.rewrite(RecordName::Failover, |_| Ok((value, ()))).await?;
    Ok((StatusCode::ACCEPTED, format!("{name} will be promoted, and no other member until then")))
}

pub(super) async fn cancel(State(api): Shared) -> Outcome {
    withdraw(&api, "scheduled switchover", |request| request.scheduled_at.is_some()).await
}

pub(super) async fn cancel_acceptance(State(api): Shared) -> Outcome {
    withdraw(&api, "pending acceptance", |request| request.accepted_at.is_some()).await
}

async fn withdraw(api: &Api, what: &'static str, is_it: fn(&FailoverRequest) -> bool) -> Outcome {
    let cleared = api.rewrite(RecordName::Failover, move |store| {
        if !value_of(&Cluster::decode(store).failover).is_some_and(is_it) {
            return refuse(StatusCode::NOT_FOUND, format!("there is no {what}"));
        }
        Ok((RecordValue::Failover(Arc::default()), ()))
    });
    cleared.await.map(|()| (StatusCode::OK, format!("{what} deleted")))
}

async fn hand_over(api: &Api, request: FailoverRequest) -> Outcome {
    let status = api.agent.status();
    check(&request, &status)?;
    // Who is fit at a scheduled time is for the leader to judge then.
    let scheduled = request.scheduled_at.is_some();
    let judged = api.judge(Some(&request)).await?;
    let chosen = if scheduled { None } else { Some(forecast(&request, judged)?) };
    let value = RecordValue::Failover(Arc::new(request.clone()));
    api.rewrite(RecordName::Failover, |_| Ok((value, ()))).await?;
    let Some((grounds, chosen)) = chosen else {
        return Ok((StatusCode::ACCEPTED, "Switchover scheduled".into()));
    };

    let verb = if request.leader.is_some() { "switched" } else { "failed" };
    let patience = (status.config.settings().ttl.duration() * 5).max(Duration::from_secs(20));
    let Ok(winner) = timeout(patience, successor(api, status.leader.as_ref())).await else {
        let cause = "the outcome is not known yet, and the request still stands";
        return refuse(StatusCode::SERVICE_UNAVAILABLE, cause);
    };
    let message = match (winner?, &request.candidate) {
        (winner, Some(named)) if winner != *named => {
            format!("The cluster {verb} over to \"{winner}\" instead of \"{named}\"")
        }
        (winner, _) => {
            format!("Successfully {verb} over to \"{winner}\"{}", loss(&request, &grounds, &chosen))
        }
    };
    Ok((StatusCode::OK, message))
}

fn check(request: &FailoverRequest, status: &Status) -> Result<(), Refusal> {
    let paused = status.config.settings().pause;
    if paused && (request.scheduled_at.is_some() || request.candidate.is_none()) {
        let cause = "while the cluster is paused, a switchover must be now and name a candidate";
        return refuse(StatusCode::BAD_REQUEST, cause);
    }
    if request.candidate.is_some()
        && [&request.leader, &status.leader].contains(&&request.candidate)
    {
        return refuse(StatusCode::BAD_REQUEST, "the candidate is the leader");
    }
    match (&request.leader, &status.leader) {
        (Some(named), Some(leader)) if named != leader => {
            refuse(StatusCode::PRECONDITION_FAILED, format!("the leader is {leader}, not {named}"))
        }
        (Some(_), None) => refuse(StatusCode::PRECONDITION_FAILED, "the cluster has no leader"),
        _ => Ok(()),
    }
}

/// A member that the request could promote, or why there is none.
fn forecast(
    request: &FailoverRequest,
    mut judged: Vec<(Verdict, Candidacy)>,
) -> Result<(Grounds, Candidacy), Refusal> {
    judged.retain(|(_, member)| match &request.candidate {
        Some(named) => **named == member.name,
        None => request.leader.as_deref() != Some(&member.name),
    });
    let mut obstacles = Vec::new();
    for (verdict, member) in judged {
        if let Verdict::Eligible(grounds) = verdict {
            return Ok((grounds, member));
        }
        let (name, remedy) = (member.name, member.remedy.unwrap_or_default());
        obstacles.push(format!("{name} cannot be promoted: {}; {remedy}", member.evidence));
    }
    if obstacles.is_empty() {
        obstacles.push("there is no standby to promote".into());
    }
    refuse(StatusCode::PRECONDITION_FAILED, obstacles.join("\n"))
}

fn loss(request: &FailoverRequest, grounds: &Grounds, chosen: &Candidacy) -> String {
    let at_risk = matches!(grounds, Grounds::Forced(_)) || chosen.bytes_at_stake != Some(0);
    if request.forced_candidate().is_none() || !at_risk {
        return String::new();
    }
    let lacked = match (chosen.bytes_at_stake, chosen.least_bytes_at_stake) {
        (Some(bytes), _) => format!("It lacked {bytes} bytes of the log"),
        (None, 0) => "How much it lacked is unknown".into(),
        (None, least) => format!("It lacked at least {least} bytes of the log"),
    };
    format!("\nCommits may be lost: {}. {lacked}.", chosen.evidence)
}

/// Waits until a member other than `old` runs the primary, or the request is turned down.
async fn successor(api: &Api, old: Option<&Name>) -> Result<Name, Refusal> {
    let winner = |status: &Status| {
        let leader = status.leader.as_ref().filter(|leader| Some(*leader) != old)?;
        let member = status.cluster.as_ref()?.member(leader)?;
        let running = member.role == MemberRole::Primary && member.state == MemberState::Running;
        running.then(|| leader.clone())
    };
    let turned_down = |status: &Status| {
        let request = status.cluster.as_ref().and_then(|cluster| value_of(&cluster.failover));
        request.is_none_or(FailoverRequest::is_empty)
            && status.leader.as_ref() == old
            && status.store_error.is_none()
    };
    loop {
        let news = api.agent.wait_for(|status| winner(status).is_some() || turned_down(status));
        let Some(status) = news.await else {
            return refuse(StatusCode::SERVICE_UNAVAILABLE, "this agent has ended");
        };
        if let Some(winner) = winner(&status) {
            return Ok(winner);
        }
        // The records and the lock are watched apart, so a new holder may show a moment later.
        let moment = status.config.settings().ttl.call_timeout();
        if timeout(moment, api.agent.wait_for(|status| !turned_down(status))).await.is_err() {
            let own_reason = status.refused_request.as_ref().filter(|_| status.token.is_some());
            let reason = own_reason.map_or("see the members' logs".into(), Reason::to_string);
            let cause = format!("the request was turned down: {reason}");
            return refuse(StatusCode::SERVICE_UNAVAILABLE, cause);
        }
    }
}
