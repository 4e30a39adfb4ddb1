# One spanway for an application's pods, at http://spanway:4318/v1/traces, with a queue that outlives it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: spanway
data:
  pipeline.yaml: |
    receivers:
      otlp:
        protocols:
          grpc: { endpoint: "0.0.0.0:4317" }
          http: { endpoint: "0.0.0.0:4318" }
    exporters:
      laminar: { api_key: "${env:LMNR_PROJECT_API_KEY}" }
    service:
      storage: { directory: /var/lib/spanway/queue, max_size: 4GiB }
      admin: { endpoint: "0.0.0.0:4380" } # probes and metrics; the console stays closed without a token
      drain_timeout: 20s # below terminationGracePeriodSeconds
      pipelines:
        traces: { receivers: [otlp], exporters: [laminar] }
---
apiVersion: v1
kind: Service
metadata:
  name: spanway
spec:
  selector: { app: spanway }
  ports:
    - { name: otlp-grpc, port: 4317 }
    - { name: otlp-http, port: 4318 }
    - { name: admin, port: 4380 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: spanway
spec:
  serviceName: spanway
  replicas: 1 # a run and its caller must meet in one process
  selector: { matchLabels: { app: spanway } }
  template:
    metadata: { labels: { app: spanway } }
    spec:
      terminationGracePeriodSeconds: 30
      securityContext: { fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch }
      containers:
        - name: spanway
          image: spanway:0.1.0 # built from deploy/Dockerfile
          args: [--config, /etc/spanway/pipeline.yaml]
          env:
            - name: LMNR_PROJECT_API_KEY
              valueFrom: { secretKeyRef: { name: laminar, key: api-key } }
          ports:
            - { name: otlp-grpc, containerPort: 4317 }
            - { name: otlp-http, containerPort: 4318 }
            - { name: admin, containerPort: 4380 }
          startupProbe: { httpGet: { path: /healthz, port: admin }, periodSeconds: 1, failureThreshold: 60 }
          readinessProbe: { httpGet: { path: /readyz, port: admin } }
          livenessProbe: { httpGet: { path: /healthz, port: admin } }
          resources:
            requests: { cpu: 50m, memory: 64Mi }
            limits: { memory: 1Gi }
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: config, mountPath: /etc/spanway, readOnly: true }
            - { name: queue, mountPath: /var/lib/spanway }
      volumes:
        - { name: config, configMap: { name: spanway } }
  volumeClaimTemplates:
    - metadata: { name: queue }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 6Gi } }
