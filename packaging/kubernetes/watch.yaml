# make manifest renders this from packaging/helm/shmgc-watch. Unlike the chart, it is no dry run.
# Put it over an earlier one with kubectl replace.
# Collects in every pod's /dev/shm, and needs nothing from those pods.
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: shmgc-watch, namespace: "kube-system" }
spec:
  selector:
    matchLabels: { app: shmgc-watch }
  # In an update the new pod takes over from the old one, so both must run for a moment.
  updateStrategy:
    rollingUpdate: { maxSurge: 10%, maxUnavailable: 0 }
  template:
    metadata:
      labels:
        app: shmgc-watch
      annotations:
        prometheus.io/port: "9478"
        prometheus.io/scrape: "true"
    spec:
      # It finds containers by their processes, and the kernel gives the process
      # feed only to the node's own pid and network namespaces.
      hostPID: true
      hostNetwork: true
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      containers:
        # Do not declare the port: in the node's network, that would keep the new pod from starting beside the old.
        - name: shmgc
          image: "shmgc:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - watch
            - --foreground
            - --all
            - --replace
            - --standby
            - --options=only=kubepods*,metrics=0.0.0.0:9478
          securityContext:
            allowPrivilegeEscalation: false
            appArmorProfile:
              type: Unconfined
            capabilities:
              add:
              - SYS_ADMIN
              - SYS_PTRACE
              - SYS_CHROOT
              - DAC_OVERRIDE
              - DAC_READ_SEARCH
              - FOWNER
              - SETUID
              - SETGID
              - SETPCAP
              - LEASE
              - IPC_OWNER
              - NET_ADMIN
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsUser: 0
            seLinuxOptions:
              type: spc_t
            seccompProfile:
              type: RuntimeDefault
          resources:
            requests:
              cpu: 50m
              memory: 64Mi
          # The old pod answers the new one's probes too, so the delay is what keeps it if the new one exits.
          # minReadySeconds would not do: with it a surge can stall.
          readinessProbe:
            httpGet:
              path: /healthz
              port: 9478
            initialDelaySeconds: 10
            periodSeconds: 3
            timeoutSeconds: 10
          # After a restart the files that exist are kept for good, so it comes late.
          livenessProbe:
            httpGet:
              path: /healthz
              port: 9478
            periodSeconds: 60
            timeoutSeconds: 30
          volumeMounts:
            - { name: sockets, mountPath: /run/shmgc }
      volumes:
        - name: sockets
          hostPath: { path: /run/shmgc, type: DirectoryOrCreate }
