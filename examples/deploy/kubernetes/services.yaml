# The primary. It has no selector: the leader puts its own address into the Endpoints `orders`,
# in the same write that takes the lock.
apiVersion: v1
kind: Service
metadata:
  name: orders
spec:
  ports:
    - name: postgresql
      port: 5432
---
# The replicas that are ready.
apiVersion: v1
kind: Service
metadata:
  name: orders-replicas
spec:
  selector:
    application: ha-postgres
    cluster-name: orders
    role: replica
  ports:
    - name: postgresql
      port: 5432
---
# A DNS name for each pod.
apiVersion: v1
kind: Service
metadata:
  name: orders-pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    application: ha-postgres
    cluster-name: orders
---
# The next three keep the cluster's records: when the controller manager starts, it deletes every
# Endpoints that has no Service. Deleting one of these Services deletes its records too.
apiVersion: v1
kind: Service
metadata:
  name: orders-config
spec:
  clusterIP: None
---
apiVersion: v1
kind: Service
metadata:
  name: orders-sync
spec:
  clusterIP: None
---
apiVersion: v1
kind: Service
metadata:
  name: orders-failover
spec:
  clusterIP: None
