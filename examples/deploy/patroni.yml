# One member of a cluster. On each of the others, change `name` and the two connect addresses.
# Check it with `ha-postgres check-config -c patroni.yml`. Every key is in docs/configuration.md.
scope: orders
name: pg-1

restapi:
  listen: 0.0.0.0:8008
  connect_address: 192.0.2.11:8008
  # Changes need this. Give every member the same.
  authentication:
    username: admin
    password: change me

etcd3:
  hosts:
    - 192.0.2.1:2379
    - 192.0.2.2:2379
    - 192.0.2.3:2379

# Read only when the cluster is created. Afterwards, change `dcs` with PATCH /config.
bootstrap:
  dcs:
    # These four are the defaults.
    ttl: 10
    synchronous_mode: quorum
    failsafe_mode: true
    postgresql:
      use_pg_rewind: true
      parameters:
        max_connections: 200
      pg_hba:
        - local all all peer
        - host all all 127.0.0.1/32 scram-sha-256
        - host all all 192.0.2.0/24 scram-sha-256
        - host replication replicator 192.0.2.0/24 scram-sha-256
  initdb:
    - encoding: UTF8
    - data-checksums

postgresql:
  listen: 0.0.0.0:5432
  connect_address: 192.0.2.11:5432
  data_dir: /var/lib/postgresql/orders
  bin_dir: /usr/lib/postgresql/15/bin
  # Or PATRONI_SUPERUSER_PASSWORD and PATRONI_REPLICATION_PASSWORD.
  authentication:
    superuser:
      username: postgres
      password: change me
    replication:
      username: replicator
      password: change me

# The guard fences without a device. `automatic` also lets /dev/watchdog reset a stalled host.
watchdog:
  mode: off

tags:
  failover_priority: 1
  noloadbalance: false

log:
  level: INFO
  type: plain
