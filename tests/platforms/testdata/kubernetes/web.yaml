# A pod with the three kinds of init container. Each ends once the test has made its /tmp/go.
apiVersion: v1
kind: Pod
metadata: { name: web-0 }
spec:
  initContainers:
    - name: copy
      image: idle
      env: &env
        - name: NAMESPACE
          valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
        - { name: WAIT, value: "until [ -e /tmp/go ]; do sleep 0.1; done" }
      command: [sh, -ec, 'eval "$WAIT"; busybox cp /bin/tenant /dev/shm/model', $(NAMESPACE)-copy]
    # It makes a segment, and exits 0.
    - name: index
      image: idle
      env: *env
      command: [sh, -ec, '(echo shm_open index 0302 0600; echo ftruncate 3 4096; eval "$WAIT") | actor', $(NAMESPACE)-index]
    # Its loader is killed when it ends.
    - name: load
      image: idle
      env: *env
      command: [sh, -ec, 'tenant cache 1 & eval "$WAIT"', $(NAMESPACE)-load]
  containers:
    - name: web
      image: idle
      env: *env
      command: [sh, -c, 'busybox md5sum /dev/shm/model /dev/shm/index /dev/shm/cache; exec tenant $0 1', $(NAMESPACE)-]
