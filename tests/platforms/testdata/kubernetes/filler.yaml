# A pod that knows nothing of shmgc. Each start takes 60 MiB of the 64 in its /dev/shm.
apiVersion: v1
kind: Pod
metadata: { name: filler }
spec:
  containers:
    - name: filler
      image: app
      command: [tenant, filler-, "60"]
