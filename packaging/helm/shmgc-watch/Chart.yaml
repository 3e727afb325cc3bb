apiVersion: v2
name: shmgc-watch
description: Collects what crashes leave in each pod's /dev/shm
version: 0.1.0
# The first in which a DaemonSet can start its new pod beside the old one.
kubeVersion: ">=1.22.0-0"
