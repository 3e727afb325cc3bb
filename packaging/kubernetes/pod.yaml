# A pod whose containers share a collected directory of their own as /dev/shm.
apiVersion: v1
kind: Pod
metadata: { name: app }
spec:
  initContainers:
    # Started before the mount, the pod would get the bare directory underneath.
    - name: wait-for-shmgc
      image: shmgc:0.1.0
      args: [status, /shm]
      volumeMounts:
        - { name: shm, mountPath: /shm, mountPropagation: HostToContainer }
  containers:
    - name: app
      image: app # yours
      env: &uid
        - name: POD_UID
          valueFrom: { fieldRef: { fieldPath: metadata.uid } }
      volumeMounts: &shm
        - { name: shm, mountPath: /dev/shm, subPathExpr: "$(POD_UID)" }
    - name: sidecar
      image: sidecar # yours
      env: *uid
      volumeMounts: *shm
  volumes:
    - name: shm
      hostPath: { path: /run/shmgc/shm, type: Directory }
