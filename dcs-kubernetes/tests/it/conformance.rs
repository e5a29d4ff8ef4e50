//! The shared suite, on each kind of object.

use testkit::kubernetes::Role;

use crate::fixture::Fixture;

macro_rules! suite {
    ($module:ident, $suite:ident, $role:ident) => {
        mod $module {
            dcs_core::$suite!(
                #[ignore = "needs kube-apiserver"]
                super::Fixture::start(super::Role::$role).await
            );
        }
    };
}

suite!(lease, lock_conformance, Lease);
suite!(endpoints, lock_conformance, Endpoints);
suite!(config_map, lock_conformance, ConfigMaps);
suite!(endpoints_cluster, cluster_conformance, Endpoints);
suite!(config_map_cluster, cluster_conformance, ConfigMaps);
