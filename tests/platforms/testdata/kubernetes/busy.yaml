# A pod whose /dev/shm the test works in.
apiVersion: v1
kind: Pod
metadata: { name: busy }
spec:
  containers:
    - name: busy
      image: idle
      command: [sh, -c, "trap exit TERM; sleep 1d & wait", busy]
