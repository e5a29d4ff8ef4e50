use std::num::NonZeroU16;

use dcs_core::Ttl;
use ha_engine::budget::{Budget, FencingOrder};
use serde_json::json;

fn with_ttl(seconds: u64) -> Budget {
    let mut budget = Budget::default();
    budget.ttl = Ttl::from_secs(seconds).unwrap();
    budget
}

#[test]
fn our_order_holds_at_every_ttl() {
    for seconds in Ttl::MIN.as_secs()..=Ttl::MAX.as_secs() {
        FencingOrder::of(Ttl::from_secs(seconds).unwrap()).check().unwrap();
    }
}

#[test]
fn a_wrong_order_or_no_room_for_drift_is_caught() {
    let order = FencingOrder::of(Ttl::default());
    let (mut late_demotion, mut late_backstop) = (order, order);
    (late_demotion.demote_ms, late_backstop.backstop_ms) = (order.guard_stop_ms, 9_600);
    assert!(late_demotion.check().is_err() && late_backstop.check().is_err());
}

#[test]
fn ttl_45_fits_exactly() {
    let expected = "\
The agent and its guard: in order
  demote 33.75 s < guard's stop 36.9 s < kill 39.6 s < backstop 40.95 s < expiry 45 s

The kubelet alone: ttl 45 fits exactly
  loop_wait                           10 s
  retry_timeout                       10 s
  failureThreshold x periodSeconds    15 s
  timeoutSeconds                       2 s
  terminationGracePeriodSeconds        3 s
  safetyMargin                         5 s
  total                               45 s

Patroni: ttl 45 fits with 15 s to spare
  loop_wait                           10 s
  2 x retry_timeout                   20 s
  total                               30 s

For up to 900 s after a container starts (180 x 5 s), only the startup probe acts.
The budget fits. The least ttl that fits is 45.";
    assert_eq!(with_ttl(45).report().to_string(), expected);
    assert!(with_ttl(45).report().fits && !with_ttl(44).report().fits);
}

#[test]
fn ttl_30_is_15_s_short() {
    let report = with_ttl(30).report();
    assert!(report.to_string().contains("The kubelet alone: ttl 30 is 15 s short"));
    let json = serde_json::to_value(report).unwrap();
    assert_eq!([&json["fits"], &json["least_ttl"]], [&json!(false), &json!(45)]);
    assert_eq!([&json["kubelet"]["short_by"], &json["patroni"]["short_by"]], [15, 0]);
}

#[test]
fn the_pods_grace_period_breaks_ttl_45() {
    let mut budget = with_ttl(45);
    budget.grace = 60.try_into().unwrap();
    let report = budget.report();
    assert_eq!((report.fits, report.kubelet.short_by, report.least_ttl), (false, 57, 102));
}

#[test]
fn patronis_rule_can_be_the_stricter() {
    let mut budget = with_ttl(80);
    budget.retry_timeout = 40;
    let report = budget.report();
    assert_eq!((report.fits, report.kubelet.fits(), report.least_ttl), (false, true, 90));
}

#[test]
fn the_largest_settings_do_not_overflow() {
    let (failure_threshold, period) = (NonZeroU16::MAX, NonZeroU16::MAX);
    let mut budget = with_ttl(2);
    budget.retry_timeout = u32::MAX;
    budget.failure_threshold = failure_threshold;
    budget.period = period;
    assert_eq!(budget.report().least_ttl, 10 + 2 * u64::from(u32::MAX));
}

#[test]
fn probes_carry_the_settings() {
    let expected = "\
startupProbe:
  httpGet:
    path: /liveness
    port: 8008
  periodSeconds: 5
  timeoutSeconds: 2
  failureThreshold: 180
livenessProbe:
  httpGet:
    path: /liveness
    port: 8008
  periodSeconds: 5
  timeoutSeconds: 2
  failureThreshold: 3
  terminationGracePeriodSeconds: 3
readinessProbe:
  httpGet:
    path: /readiness
    port: 8008
  periodSeconds: 5
  timeoutSeconds: 2
  failureThreshold: 3
";
    assert_eq!(Budget::default().probes_yaml(8008), expected);
}
