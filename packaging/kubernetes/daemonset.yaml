# Mounts shmgc at /run/shmgc/shm on every node, for pods that need what only a mount does.
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: shmgc, namespace: kube-system }
spec:
  selector:
    matchLabels: { app: shmgc }
  template:
    metadata:
      labels: { app: shmgc }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9477" }
    spec:
      # The daemon cannot identify a process outside its pid namespace, and would keep its files.
      hostPID: true
      priorityClassName: system-node-critical
      tolerations: [{ operator: Exists }]
      containers:
        - name: shmgc
          image: shmgc:0.1.0
          args:
            - mount
            - --foreground
            - --mkdir
            - /run/shmgc/shm
            - --options=collect=crashed,size=25%,holders=cgroup,metrics=0.0.0.0:9477
            # When this pod ends, the files stay, and a stand-in serves the running pods until the next takes over.
            - --options=leave_tmpfs,leave_cgroup
          ports: [{ name: metrics, containerPort: 9477 }]
          securityContext: { privileged: true }
          resources:
            requests: { cpu: 100m, memory: 64Mi }
          readinessProbe:
            exec: { command: [/shmgc, status, /run/shmgc/shm] }
            periodSeconds: 10
            timeoutSeconds: 10
          livenessProbe:
            exec: { command: [/shmgc, status, /run/shmgc/shm] }
            periodSeconds: 60
            timeoutSeconds: 30
          volumeMounts:
            - { name: parent, mountPath: /run/shmgc, mountPropagation: Bidirectional }
            - { name: cgroups, mountPath: /sys/fs/cgroup }
      volumes:
        # Not the mount itself: kubelet starts no pod whose hostPath is a dead mount.
        - name: parent
          hostPath: { path: /run/shmgc, type: DirectoryOrCreate }
        # On a node with hybrid cgroups a container sees only its own, and holders=cgroup must see all.
        - name: cgroups
          hostPath: { path: /sys/fs/cgroup, type: Directory }
