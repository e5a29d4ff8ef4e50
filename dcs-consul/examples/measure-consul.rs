//! Prints the figures in `docs/consul.md`, from servers that it starts on loopback.

#[allow(dead_code)]
#[path = "../tests/it/harness.rs"]
mod harness;

use dcs_core::conformance::measure_takeover;
use harness::{RealConsul, Server, client};
use testkit::Process;
use testkit::elections::{recovery, terms_lost, ttl};

#[tokio::main]
async fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("takeover") => print!("{}", measure_takeover(&RealConsul::start(), ttl(3), 12).await),
        Some("recovery") => recoveries().await,
        Some("many") => many().await,
        _ => eprintln!("say what to measure: takeover, recovery or many"),
    }
}

async fn recoveries() {
    type Fault = fn(&mut Process);
    let faults: [(&str, Fault); 3] = [
        ("leader killed", Process::kill),
        ("leader frozen", |process| process.freeze().unwrap()),
        ("only server restarted", |process| process.restart().unwrap()),
    ];
    for (name, fault) in faults {
        let alone = name.starts_with("only");
        let mut server = if alone { Server::start() } else { Server::start_three() }.unwrap();
        for round in 0..5 {
            let victim = if alone { 0 } else { server.leader().unwrap() };
            let lock = client(server.endpoints()).await.lock(&format!("probe-{round}")).unwrap();
            let gap = recovery(&lock, || fault(&mut server.members[victim].process)).await;
            println!("{name}: {gap:.2?}");
            server.restart(victim).unwrap();
        }
    }
}

async fn many() {
    for (count, seconds) in [(1000, 10), (250, 3), (500, 3), (2000, 10)] {
        let server = Server::start().unwrap();
        let client = client(server.endpoints()).await;
        let locks = (0..count).map(|i| client.lock(&format!("locks/{i}")).unwrap());
        let lost = terms_lost(locks, seconds, 20).await;
        println!("{count} locks at a ttl of {seconds} s: {lost} lost their first term in 20 s");
    }
}
