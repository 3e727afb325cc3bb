apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/kube-containerd/socket
address: 192.0.2.1 # on the box's loopback
authentication:
  anonymous: { enabled: true } # for kubectl exec
  webhook: { enabled: false }
authorization: { mode: AlwaysAllow }
# What a box cannot change, or does not have.
cgroupDriver: cgroupfs
failSwapOn: false
makeIPTablesUtilChains: false
maxOpenFiles: 4096
oomScoreAdj: 0
resolvConf: ""
# However full the host is, evict nothing.
evictionHard: { memory.available: 1Mi }
imageGCHighThresholdPercent: 100
# Restart a container after 2 s, and not after up to 5 minutes.
featureGates: { KubeletCrashLoopBackOffMax: true }
crashLoopBackOff: { maxContainerRestartPeriod: 2s }
