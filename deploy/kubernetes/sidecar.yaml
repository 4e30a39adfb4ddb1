# spanway beside one application. As a native sidecar it starts before the agent and stops after it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: spanway-sidecar
data:
  pipeline.yaml: |
    receivers:
      otlp:
        protocols:
          grpc: { endpoint: "localhost:4317" }
          http: { endpoint: "localhost:4318" }
    exporters:
      laminar: { api_key: "${env:LMNR_PROJECT_API_KEY}" }
    service:
      storage: { directory: /var/lib/spanway/queue, max_size: 1GiB }
      admin: { endpoint: "0.0.0.0:4380" } # probes and metrics; the console stays closed without a token
      drain_timeout: 20s # below terminationGracePeriodSeconds
      pipelines:
        traces: { receivers: [otlp], exporters: [laminar] }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  selector: { matchLabels: { app: agent } }
  template:
    metadata: { labels: { app: agent } }
    spec:
      terminationGracePeriodSeconds: 45 # the agent's own stop comes out of this too
      initContainers:
        - name: spanway
          restartPolicy: Always
          image: spanway:0.1.0 # built from deploy/Dockerfile
          args: [--config, /etc/spanway/pipeline.yaml]
          env:
            - name: LMNR_PROJECT_API_KEY
              valueFrom: { secretKeyRef: { name: laminar, key: api-key } }
          ports:
            - { name: otlp-grpc, containerPort: 4317 }
            - { name: otlp-http, containerPort: 4318 }
            - { name: admin, containerPort: 4380 }
          # No readiness probe: a full queue must not take the application out of service.
          startupProbe: { httpGet: { path: /healthz, port: admin }, periodSeconds: 1, failureThreshold: 60 }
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
      containers:
        - name: agent
          image: your-agent
          env:
            - { name: OTEL_EXPORTER_OTLP_TRACES_ENDPOINT, value: "http://localhost:4318/v1/traces" }
      volumes:
        - { name: config, configMap: { name: spanway-sidecar } }
        - { name: queue, emptyDir: { sizeLimit: 2Gi } }
