//! The dcs-core leader lock and cluster store on Consul.
