# What all members share. Names, addresses and passwords come from the pod's environment.
scope: orders

kubernetes:
  labels:
    application: ha-postgres
  use_endpoints: true
  ports:
    - name: postgresql # as in the Service `orders`
      port: 5432

restapi:
  listen: 0.0.0.0:8008

bootstrap:
  dcs:
    ttl: 10
  initdb:
    - encoding: UTF8
    - data-checksums

postgresql:
  listen: 0.0.0.0:5432
  # Below the mount point, which is not ours and may hold lost+found.
  data_dir: /var/lib/postgresql/data/pgdata
  pgpass: /tmp/pgpass
  authentication:
    superuser:
      username: postgres
    replication:
      username: replicator
  pg_hba:
    - local all all peer
    - host all all all scram-sha-256
    - host replication replicator all scram-sha-256
