//! The watchdog device is a stand-in here, on virtual time. No test opens a real one.
#![cfg(target_os = "linux")]

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dcs_core::{Lease, Mono, Ttl, clock};
use ha_runtime::watchdog::{Device, Mode, Systemd, Watchdog, WatchdogConfig, WatchdogError};
use serde_json::json;

#[derive(Default)]
struct Host {
    now: Mono,
    timeout: u64,
    resets_at: Option<Mono>,
    /// The device rounds shorter timeouts up to this.
    least_timeout: u64,
}

#[derive(Clone, Default)]
struct StandIn(Arc<Mutex<Host>>);

impl Device for StandIn {
    fn probe(&self) -> io::Result<()> {
        Ok(())
    }

    fn start(&mut self, seconds: u64) -> io::Result<u64> {
        let granted = seconds.max(self.0.lock().unwrap().least_timeout);
        self.0.lock().unwrap().timeout = granted;
        self.feed().map(|()| granted)
    }

    fn feed(&mut self) -> io::Result<()> {
        let mut host = self.0.lock().unwrap();
        host.resets_at = Some(host.now + Duration::from_secs(host.timeout));
        Ok(())
    }

    fn stop(&mut self) -> io::Result<()> {
        self.0.lock().unwrap().resets_at = None;
        Ok(())
    }
}

impl StandIn {
    fn watchdog(&self, mode: Mode, safety_margin: i64) -> Watchdog {
        Watchdog::with_device(config(mode, safety_margin), self.clone())
    }

    fn resets_at(&self) -> Option<Mono> {
        self.0.lock().unwrap().resets_at
    }

    /// Turns the loop at `from`, and whenever the watchdog asks before `until`.
    fn run(&self, watchdog: &mut Watchdog, lease: Lease, from: Mono, until: Mono) {
        let mut turn = Some(from);
        while let Some(now) = turn.filter(|&now| now < until) {
            assert!(self.resets_at().is_none_or(|at| at > now), "the host was reset");
            self.0.lock().unwrap().now = now;
            watchdog.feed(lease, now).unwrap();
            assert!(self.resets_at().unwrap() <= lease.backstop_at(), "a freeze now is too late");
            turn = watchdog.next_feed();
        }
    }
}

fn config(mode: Mode, safety_margin: i64) -> WatchdogConfig {
    let mut config = WatchdogConfig::off();
    config.mode = mode;
    config.device = "stand-in".into();
    config.safety_margin = safety_margin;
    config
}

fn ttl(seconds: u64) -> Ttl {
    Ttl::from_secs(seconds).unwrap()
}

#[test]
fn the_timeout_follows_from_ttl_and_margin() {
    let timeout = |seconds, margin| {
        config(Mode::Required, margin).timeouts(ttl(seconds)).ok().map(|usable| *usable.end())
    };
    assert_eq!([timeout(10, 5), timeout(10, -1), timeout(10, 0)], [Some(5), Some(5), Some(7)]);
    assert_eq!([timeout(3, -1), timeout(3, 1), timeout(30, 5)], [Some(1), Some(2), Some(22)]);
    assert_eq!([timeout(3, 5), timeout(10, 8), timeout(10, -2)], [None; 3]);
}

#[test]
fn a_healthy_leader_is_never_reset_and_one_without_a_store_only_after_the_kill() {
    for (seconds, margin) in (2..=40).flat_map(|seconds| (-1..40).map(move |it| (seconds, it))) {
        let (host, ttl) = (StandIn::default(), ttl(seconds));
        let mut watchdog = host.watchdog(Mode::Required, margin);
        if watchdog.check(ttl).is_err() {
            assert!(margin > 0);
            continue;
        }
        // Every renewal takes as long as a call may.
        let mut lease = Lease { renewed_at: Mono::ZERO, ttl };
        for _ in 0..3 {
            let counted = lease.renewed_at + ttl.call_timeout();
            host.run(&mut watchdog, lease, counted, counted + ttl.renew_interval());
            lease.renewed_at = lease.renewed_at + ttl.renew_interval();
        }
        host.run(&mut watchdog, lease, lease.renewed_at + ttl.call_timeout(), Mono::NEVER);
        assert!(host.resets_at().unwrap() >= lease.kill_at());
        watchdog.close();
        assert_eq!((host.resets_at(), watchdog.is_active()), (None, false));
    }
}

#[test]
fn the_timeout_follows_a_change_of_ttl() {
    let host = StandIn::default();
    let mut watchdog = host.watchdog(Mode::Required, -1);
    for seconds in [30, 4, 10] {
        watchdog.feed(Lease { renewed_at: Mono::ZERO, ttl: ttl(seconds) }, Mono::ZERO).unwrap();
        assert_eq!(host.resets_at(), Some(Mono::ZERO + Duration::from_secs(seconds / 2)));
    }
}

#[test]
fn a_countdown_that_would_outlast_the_lease_is_not_started() {
    let host = StandIn::default();
    let lease = Lease { renewed_at: Mono::ZERO, ttl: ttl(10) };
    let fed = host.watchdog(Mode::Required, 5).feed(lease, Mono::ZERO + Duration::from_secs(5));
    assert_eq!((fed, host.resets_at()), (Err(WatchdogError::LeaseTooShort), None));
}

#[test]
fn a_device_that_is_too_slow_bars_a_member_only_if_it_is_required() {
    for mode in [Mode::Off, Mode::Automatic, Mode::Required] {
        let host = StandIn(Arc::new(Mutex::new(Host { least_timeout: 60, ..Host::default() })));
        let mut watchdog = host.watchdog(mode, 5);
        let lease = Lease { renewed_at: clock::now(), ttl: ttl(30) };
        assert_eq!(watchdog.feed(lease, lease.renewed_at).is_err(), mode == Mode::Required);
        assert_eq!(watchdog.check(lease.ttl).is_err(), mode == Mode::Required);
        assert_eq!((host.resets_at(), watchdog.is_active()), (None, false));
    }
}

#[test]
fn a_path_that_is_no_watchdog_is_unusable_and_left_untouched() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("file");
    std::fs::write(&file, "data").unwrap();
    for device in [dir.path().join("missing"), file.clone(), "/dev/null".into()] {
        let mut config = config(Mode::Required, 5);
        config.device = device;
        let mut watchdog = Watchdog::new(config);
        let lease = Lease { renewed_at: clock::now(), ttl: ttl(30) };
        let fed = watchdog.feed(lease, lease.renewed_at);
        assert!(matches!(fed, Err(WatchdogError::Device { .. })), "{fed:?}");
        assert_eq!(watchdog.check(lease.ttl), fed);
    }
    assert_eq!(std::fs::read(file).unwrap(), b"data");
}

#[test]
fn settings_read_as_people_write_them() {
    let read = |value| serde_json::from_value::<WatchdogConfig>(value);
    assert_eq!(read(json!({"mode": false})).unwrap(), WatchdogConfig::off());
    let typed = json!({"mode": "Require", "device": "stand-in", "safety_margin": "-1"});
    assert_eq!(read(typed).unwrap(), config(Mode::Required, -1));
    let ambiguous = read(json!({"mode": true})).unwrap_err().to_string();
    assert!(ambiguous.contains("off, automatic or required"), "{ambiguous}");
}

#[test]
fn systemd_hears_each_state_and_no_flood_of_pings() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("notify").to_str().unwrap().to_owned();
    let sockets = [
        (path.clone(), SocketAddr::from_pathname(&path)),
        (format!("@{path}"), SocketAddr::from_abstract_name(&path)),
    ];
    for (name, address) in sockets {
        let manager = UnixDatagram::bind_addr(&address.unwrap()).unwrap();
        let systemd = Systemd::new(&name, Some(Duration::from_secs(3600)));
        systemd.ready();
        (0..100).for_each(|_| systemd.progress());
        Systemd::new(&name, None).progress();
        systemd.stopping();
        for expected in ["READY=1", "WATCHDOG=1", "STOPPING=1"] {
            let mut message = [0; 32];
            let length = manager.recv(&mut message).unwrap();
            assert_eq!(&message[..length], expected.as_bytes());
        }
    }
}
