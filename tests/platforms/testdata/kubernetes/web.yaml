# A pod with the three kinds of init container. Each container starts its work once the test has
# made its /tmp/go, and ends at /tmp/done. A box has no process feed, so whoever opens a file must live on.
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
        - { name: GO, value: "until [ -e /tmp/go ]; do sleep 0.1; done" }
        - { name: DONE, value: "until [ -e /tmp/done ]; do sleep 0.1; done" }
      command: [sh, -ec, "$(GO); exec > /dev/shm/model; echo weights; $(DONE)", $(NAMESPACE)-copy]
    # It makes a segment, and exits 0.
    - name: index
      image: idle
      env: *env
      command: [sh, -ec, "$(GO); (echo shm_open index 0302 0600; echo ftruncate 3 4096; $(DONE)) | actor", $(NAMESPACE)-index]
    # Its loader is killed when it ends.
    - name: load
      image: idle
      env: *env
      command: [sh, -ec, "$(GO); tenant cache 1 & $(DONE)", $(NAMESPACE)-load]
  containers:
    # It fails unless all three files are there.
    - name: web
      image: idle
      env: *env
      command:
        - sh
        - -ec
        - "trap exit TERM; $(GO); for file in model index cache; do true < /dev/shm/$file; done; exec tenant $(NAMESPACE)- 1"
        - $(NAMESPACE)-web
