# Required: REGISTRY/shmgc:TAG, where you have pushed the result of make image.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# Remove nothing, and only note what would go.
dryRun: true

# Options of shmgc watch, with only=kubepods* unless they have an only=, in any of these forms:
#   options: keep=cache*,grace=5s
#   options: [keep=cache*, grace=5s]
#   options: {keep: [cache*], grace: 5s, keep_plain: true}
# --set cuts at each comma, so there write 'options={keep=cache*,grace=5s}'.
options:

# Where /metrics and /healthz are served, in the node's network. They have no password.
metrics:
  address: 0.0.0.0
  port: 9478

# For the Prometheus Operator. Without it the pods have Prometheus's scrape annotations.
podMonitor:
  enabled: false
  interval: ""
  # What your Prometheus selects monitors by, often release: NAME.
  labels: {}

# A watcher that is killed for its memory forgets who holds what, so there is no limit.
resources:
  requests: { cpu: 50m, memory: 64Mi }
tolerations: [{ operator: Exists }]
nodeSelector: {}
affinity: {}
priorityClassName: system-node-critical
podLabels: {}
podAnnotations: {}

# docs/watch.md says what each capability is for.
securityContext:
  runAsUser: 0
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
    add: [SYS_ADMIN, SYS_PTRACE, SYS_CHROOT, DAC_OVERRIDE, DAC_READ_SEARCH, FOWNER, SETUID, SETGID, SETPCAP, LEASE, IPC_OWNER, NET_ADMIN]
  seccompProfile: { type: RuntimeDefault }
  # The default profile and type forbid looking at the node's processes, and at other containers' files.
  appArmorProfile: { type: Unconfined }
  seLinuxOptions: { type: spc_t }
