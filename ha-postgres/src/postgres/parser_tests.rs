//! The parsers of what PostgreSQL and other members say, on true and on hostile input.

use ha_engine::{Fork, Name, Position, SyncMode, SyncRule, Timeline};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::address::Address;
use super::control::{Control, State};
use super::postmaster::PidFile;
use super::records::Records;
use super::sync_setting::{self, NOBODY};
use super::wal::{Geometry, Lineage, WalDir, format_lsn, parse_lsn};

const CONTROL: &str = "\
Database system identifier:           7642011472967116994
Database cluster state:               in archive recovery
pg_control last modified:             Sat Jan  2 08:00:00 2027
Latest checkpoint location:           1/3000060
Latest checkpoint's TimeLineID:       2
Min recovery ending loc's timeline:   3
max_connections setting:              200
WAL block size:                       8192
Bytes per WAL segment:                16777216
";
const HISTORY: &str = "# note\r\n1\t0/64\tno recovery target specified\n\n3\t0/C8\tbefore \u{e9}\n";

fn rule(acks: usize, standbys: &[&str]) -> SyncRule {
    SyncRule { standbys: standbys.iter().map(|&name| name.into()).collect(), acks }
}

fn fork(ended: u32, at: u64) -> Fork {
    Fork { ended: Timeline(ended), at: Position(at) }
}

#[test]
fn a_setting_never_reads_stricter_than_it_is() {
    for (setting, expected) in [
        ("", rule(0, &[])),
        ("\"pg-2\"", rule(1, &["pg-2"])),
        ("2 (\"pg-2\",pg3)", rule(2, &["pg-2", "pg3"])),
        (" any 1 ( a , 7 ) ", rule(1, &["a", "7"])),
        ("a, b", rule(1, &["a", "b"])),
        ("FIRST 1 (a, b)", rule(1, &["a", "b"])),
        ("*", rule(1, &[])),
        ("ANY 1 (*)", rule(1, &[])),
        (NOBODY, rule(1, &[])),
        ("ANY 1 (a, *)", rule(0, &[])),
        ("a, \"*\"", rule(0, &[])),
        ("ANY 1 (a", rule(0, &[])),
        ("ANY 0 (a)", rule(0, &[])),
    ] {
        assert_eq!(sync_setting::parse(setting), expected, "{setting}");
    }
}

#[test]
fn control_data_is_read_unless_it_comes_with_a_warning() {
    let control = Control::parse(CONTROL).unwrap();
    assert_eq!((control.state, control.timeline), (State::Recovery, Timeline(3)));
    assert_eq!((control.checkpoint.0, control.limits["max_connections"]), (0x1_0300_0060, 200));
    assert!(
        Control::parse(&format!("WARNING: Calculated CRC checksum differs\n{CONTROL}")).is_err()
    );
}

#[test]
fn a_log_is_on_a_timeline_only_once_it_has_passed_the_fork() {
    let lineage = Lineage::parse(Timeline(5), HISTORY.as_bytes()).unwrap();
    assert_eq!(lineage.forks, [fork(1, 100), fork(3, 200)]);
    let timelines = [100, 101, 200, 201].map(|end| lineage.up_to(Position(end)).timeline.0);
    assert_eq!(timelines, [1, 3, 3, 5]);

    assert_eq!(lineage.parting(&lineage), None);
    assert_eq!(lineage.parting(&Lineage::FIRST), Some(fork(1, 100)));
    assert_eq!(lineage.up_to(Position(150)).parting(&lineage), Some(fork(3, 200)));
    let twin = Lineage { timeline: Timeline(2), forks: vec![fork(1, 100)] };
    assert_eq!(twin.parting(&lineage), Some(fork(1, 100)));
}

#[test]
fn an_upstream_is_read_from_what_patroni_writes() {
    let conninfo = r"dbname=app user='o\'x y' passfile=/p host = ::1 port=5433 gssencmode=prefer";
    assert_eq!(
        Address::from_conninfo(conninfo, "postgres").unwrap().url(),
        "postgres://[::1]:5433/app"
    );
    assert!(Address::from_url("postgres://%2Ftmp/postgres").is_err());
}

/// A true sample with a piece replaced, cut short or repeated; or any bytes at all.
fn hostile(sample: &'static str) -> impl Strategy<Value = Vec<u8>> {
    let bytes = sample.as_bytes();
    let spliced = (0..=bytes.len(), 0..8_usize, "[0-9A-Fa-f/ \"'(),*=\\\\\n\u{e9}-]{0,30}")
        .prop_map(|(at, cut, text)| {
            [&bytes[..at], text.as_bytes(), &bytes[(at + cut).min(bytes.len())..]].concat()
        });
    let truncated = (0..=bytes.len()).prop_map(|end| bytes[..end].to_vec());
    prop_oneof![20 => spliced, 5 => truncated, 5 => any::<Vec<u8>>(), 1 => Just(bytes.repeat(200))]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn positions_round_trip_and_nothing_else_passes(position: u64, bytes in hostile("16/B374D848")) {
        prop_assert_eq!(parse_lsn(&format_lsn(Position(position))).unwrap(), Position(position));
        let text = String::from_utf8_lossy(&bytes);
        prop_assert!(parse_lsn(&text).is_err() || (text.len() <= 17 && text.matches('/').count() == 1));
    }

    #[test]
    fn pages_of_noise_hold_no_record(noise in prop::collection::vec(any::<u8>(), 1024), at in 0..5000_u64) {
        let dir = tempfile::tempdir().unwrap();
        let (wal, geometry) = (WalDir(dir.path().into()), Geometry::new(1024, 1 << 20).unwrap());
        let page = |index: u64| [&noise[..8], &(index * 1024).to_ne_bytes(), &noise[16..]].concat();
        let file = wal.segment_file(Timeline(1), 0, geometry);
        std::fs::write(file, (0..4).flat_map(page).collect::<Vec<_>>()).unwrap();
        prop_assert_eq!(wal.last_record(&Lineage::FIRST, Position(at), geometry), None);
        prop_assert_eq!(Records::new(&wal, &Lineage::FIRST, geometry).holding(Position(at)), None);
    }

    #[test]
    fn an_accepted_history_is_in_order(bytes in hostile(HISTORY), end: u64) {
        if let Ok(lineage) = Lineage::parse(Timeline(5), &bytes) {
            prop_assert!(lineage.forks.is_sorted_by(|a, b| a.ended < b.ended));
            prop_assert!(lineage.up_to(Position(end)).timeline <= lineage.timeline);
        }
    }

    #[test]
    fn hostile_control_data_and_pid_files_cause_no_panic(bytes in hostile(CONTROL)) {
        let text = String::from_utf8_lossy(&bytes);
        prop_assert!(Control::parse(&text).is_err() || text.contains("Database cluster state"));
        let _ = (State::of_file(&bytes), PidFile::parse(&text));
    }

    #[test]
    fn a_hostile_setting_names_only_what_is_in_it(bytes in hostile("ANY 2 (\"pg-2\",\"a\"\"b\", c)")) {
        let text = String::from_utf8_lossy(&bytes);
        let parsed = sync_setting::parse(&text);
        prop_assert!(parsed.standbys.iter().all(|name| text.contains(&name.replace('"', "\"\""))));
    }

    #[test]
    fn every_rule_reads_back(names in prop::collection::btree_set("[ -)+-~]{1,12}", 0..4), acks in 1..5_usize, on: bool) {
        let rule = SyncRule { standbys: names.into_iter().map(Name::from).collect(), acks };
        let mode = if on { SyncMode::On } else { SyncMode::Quorum };
        prop_assert_eq!(sync_setting::parse(&sync_setting::render(&rule, mode)), rule);
    }

    #[test]
    fn hostile_addresses_cause_no_panic(url in hostile("postgres://[::1]:5432/my%20db"), conninfo in hostile("host='a b' port=1")) {
        let _ = Address::from_conninfo(&String::from_utf8_lossy(&conninfo), "postgres");
        if let Ok(address) = Address::from_url(&String::from_utf8_lossy(&url)) {
            prop_assert!(!address.is_socket());
        }
    }
}
