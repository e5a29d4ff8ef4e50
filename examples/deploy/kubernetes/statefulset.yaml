apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: orders
spec:
  serviceName: orders-pods
  replicas: 3
  # After a full stop, the only member that may lead need not be the first.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      application: ha-postgres
      cluster-name: orders
  template:
    metadata:
      labels:
        application: ha-postgres
        cluster-name: orders
    spec:
      serviceAccountName: ha-postgres
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        # Otherwise each mount makes the data directory group-writable, which PostgreSQL refuses.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    application: ha-postgres
                    cluster-name: orders
      containers:
        - name: postgres
          image: ha-postgres
          args: [/etc/ha-postgres/patroni.yml]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          ports:
            - name: postgresql
              containerPort: 5432
            - name: api
              containerPort: 8008
          env:
            - name: PATRONI_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: PATRONI_KUBERNETES_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: PATRONI_KUBERNETES_POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: PATRONI_POSTGRESQL_CONNECT_ADDRESS
              value: $(PATRONI_KUBERNETES_POD_IP):5432
            - name: PATRONI_RESTAPI_CONNECT_ADDRESS
              value: $(PATRONI_KUBERNETES_POD_IP):8008
            - name: PATRONI_SUPERUSER_PASSWORD
              valueFrom: {secretKeyRef: {name: orders, key: superuser}}
            - name: PATRONI_REPLICATION_PASSWORD
              valueFrom: {secretKeyRef: {name: orders, key: replication}}
            - name: PATRONI_RESTAPI_USERNAME
              value: admin
            - name: PATRONI_RESTAPI_PASSWORD
              valueFrom: {secretKeyRef: {name: orders, key: restapi}}
          startupProbe:
            httpGet: {path: /liveness, port: api}
            periodSeconds: 5
            timeoutSeconds: 2
            failureThreshold: 180
          # Restarts a wedged agent. The guard has stopped its primary long before.
          livenessProbe:
            httpGet: {path: /liveness, port: api}
            periodSeconds: 5
            timeoutSeconds: 2
            failureThreshold: 3
            terminationGracePeriodSeconds: 3
          readinessProbe:
            httpGet: {path: /readiness, port: api}
            periodSeconds: 5
            timeoutSeconds: 2
            failureThreshold: 2
          # No CPU limit: a throttled agent misses renewals and probes.
          resources:
            requests:
              cpu: 500m
              memory: 1Gi
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: settings, mountPath: /etc/ha-postgres, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: settings
          configMap: {name: orders-settings}
        # Parallel queries need more than a container's default of 64 MiB.
        - name: shm
          emptyDir: {medium: Memory}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: orders
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      application: ha-postgres
      cluster-name: orders
