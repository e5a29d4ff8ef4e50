//! The suite that every backend passes, with faults injected into the TCP connection.

mod lock {
    dcs_core::lock_conformance!(
        #[ignore = "needs Consul"]
        crate::harness::RealConsul::start()
    );
}

mod cluster {
    dcs_core::cluster_conformance!(
        #[ignore = "needs Consul"]
        crate::harness::RealConsul::start()
    );
}
