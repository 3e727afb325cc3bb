# A pod on the DaemonSet's mount, whose init container stages a file and exits.
apiVersion: v1
kind: Pod
metadata: { name: staged }
spec:
  initContainers:
    - name: stage
      image: idle
      command: [busybox, cp, /bin/tenant, /dev/shm/model]
      volumeMounts: &shm
        - { name: shm, mountPath: /dev/shm, subPath: staged }
  containers:
    - name: app
      image: app
      command: [tenant, staged-, "1"]
      volumeMounts: *shm
  volumes:
    - name: shm
      hostPath: { path: /run/shmgc/shm, type: Directory }
