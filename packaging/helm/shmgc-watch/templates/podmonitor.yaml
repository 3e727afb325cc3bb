{{- if .Values.podMonitor.enabled }}
{{- if or (hasPrefix "127." .Values.metrics.address) (eq .Values.metrics.address "::1") }}
  {{- fail "podMonitor: Prometheus cannot reach a metrics.address on loopback; use 0.0.0.0" }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: shmgc-watch
  namespace: {{ quote .Release.Namespace }}
  {{- with .Values.podMonitor.labels }}
  labels:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    matchLabels: { app: shmgc-watch }
  podMetricsEndpoints:
    - path: /metrics
      honorLabels: true
      {{- with .Values.podMonitor.interval }}
      interval: {{ quote . }}
      {{- end }}
      relabelings:
        # The pods declare no port. Prometheus then has one target for each, which gets its port here.
        - { action: replace, sourceLabels: [__meta_kubernetes_pod_ip], regex: "([^:]+)", targetLabel: __address__, replacement: "$1:{{ .Values.metrics.port }}" }
        - { action: replace, sourceLabels: [__meta_kubernetes_pod_ip], regex: "(.*:.*)", targetLabel: __address__, replacement: "[$1]:{{ .Values.metrics.port }}" }
        - { action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance }
        # These are for the watched pods' names. Without them, a node's old and new watcher are also one target.
        - { action: labeldrop, regex: namespace|pod|container }
{{- end }}
