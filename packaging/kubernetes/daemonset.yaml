# Mounts shmgc at /run/shmgc/shm on every node. Build the image from Containerfile.
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: shmgc, namespace: kube-system }
spec:
  selector:
    matchLabels: { app: shmgc }
  # A new pod is a new, empty mount, so replace it only on a drained node.
  updateStrategy: { type: OnDelete }
  template:
    metadata:
      labels: { app: shmgc }
    spec:
      # The daemon cannot identify a process outside its pid namespace, and would keep its files.
      hostPID: true
      priorityClassName: system-node-critical
      tolerations: [{ operator: Exists }]
      containers:
        - name: shmgc
          image: shmgc:0.1.0
          args: [mount, --foreground, /run/shmgc/shm, "--options=size=25%,holders=cgroup"]
          securityContext: { privileged: true }
          resources:
            requests: { cpu: 100m, memory: 64Mi }
          readinessProbe:
            exec: { command: [/shmgc, status, /run/shmgc/shm] }
            periodSeconds: 30
          volumeMounts:
            - { name: shm, mountPath: /run/shmgc/shm, mountPropagation: Bidirectional }
      volumes:
        - name: shm
          hostPath: { path: /run/shmgc/shm, type: DirectoryOrCreate }
