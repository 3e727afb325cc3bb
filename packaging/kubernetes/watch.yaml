# Collects in every pod's /dev/shm, and needs nothing from those pods. Build the
# image from Containerfile. A pod opts out with the variable SHMGC_WATCH=off.
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: shmgc-watch, namespace: kube-system }
spec:
  selector:
    matchLabels: { app: shmgc-watch }
  # In an update the new pod takes over from the old one, so both must run for a moment.
  updateStrategy:
    rollingUpdate: { maxSurge: 10%, maxUnavailable: 0 }
  minReadySeconds: 10
  template:
    metadata:
      labels: { app: shmgc-watch }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9478" }
    spec:
      # It finds containers by their processes, and the kernel gives the process
      # feed only to the node's own pid and network namespaces.
      hostPID: true
      hostNetwork: true
      priorityClassName: system-node-critical
      tolerations: [{ operator: Exists }]
      containers:
        - name: shmgc
          image: shmgc:0.1.0
          # The metrics are on each of the node's addresses. Do not declare their port:
          # in the node's network, that would keep the new pod from starting beside the old.
          args: [watch, --foreground, --all, --replace, --standby, "--options=only=kubepods*,metrics=0.0.0.0:9478"]
          securityContext: { privileged: true }
          resources:
            requests: { cpu: 50m, memory: 64Mi }
          livenessProbe:
            exec: { command: [/shmgc, status, --all] }
            periodSeconds: 60
            timeoutSeconds: 30
          volumeMounts:
            - { name: sockets, mountPath: /run/shmgc }
      volumes:
        - name: sockets
          hostPath: { path: /run/shmgc, type: DirectoryOrCreate }
