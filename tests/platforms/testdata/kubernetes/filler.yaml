# A pod that knows nothing of shmgc. Each start takes 60 MiB of the 64 in its /dev/shm.
apiVersion: v1
kind: Pod
metadata: { name: filler }
spec:
  initContainers:
    # A box has no process feed, so the test must give the watcher time to find the pod.
    - name: gate
      image: idle
      command: [sh, -c, "until [ -e /tmp/go ]; do sleep 0.1; done", gate]
  containers:
    - name: filler
      image: app
      command: [tenant, filler-, "60"]
