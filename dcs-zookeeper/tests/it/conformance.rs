//! The suite that every backend passes, with faults injected into the TCP connection.

mod lock {
    dcs_core::lock_conformance!(
        #[ignore = "needs ZooKeeper"]
        crate::harness::RealZooKeeper::start().await
    );
}

mod cluster {
    dcs_core::cluster_conformance!(
        #[ignore = "needs ZooKeeper"]
        crate::harness::RealZooKeeper::start().await
    );
}
