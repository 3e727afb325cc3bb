{{- include "shmgc.check" . -}}
{{- $host := contains ":" .Values.metrics.address | ternary (printf "[%s]" .Values.metrics.address) .Values.metrics.address -}}
{{- $options := include "shmgc.options" . | fromJsonArray -}}
{{- $security := .Values.securityContext | default dict -}}
{{- $annotations := deepCopy (.Values.podAnnotations | default dict) -}}
{{- if not .Values.podMonitor.enabled -}}
  {{- $annotations = merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString .Values.metrics.port)) -}}
{{- end -}}
{{- if and $security.appArmorProfile (semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version) -}}
  {{- $security = omit $security "appArmorProfile" -}}
  {{- $annotations = merge $annotations (dict "container.apparmor.security.beta.kubernetes.io/shmgc" "unconfined") -}}
{{- end -}}
{{- if $security.privileged -}}
  {{- $security = omit $security "allowPrivilegeEscalation" -}}
{{- end -}}
# Collects in every pod's /dev/shm, and needs nothing from those pods.
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: shmgc-watch, namespace: {{ quote .Release.Namespace }} }
spec:
  selector:
    matchLabels: { app: shmgc-watch }
  # In an update the new pod takes over from the old one, so both must run for a moment.
  updateStrategy:
    rollingUpdate: { maxSurge: 10%, maxUnavailable: 0 }
  template:
    metadata:
      labels:
        {{- merge (dict "app" "shmgc-watch") (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # It finds containers by their processes, and the kernel gives the process
      # feed only to the node's own pid and network namespaces.
      hostPID: true
      hostNetwork: true
      automountServiceAccountToken: false
      {{- range $field := list "priorityClassName" "tolerations" "nodeSelector" "affinity" "imagePullSecrets" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        # Do not declare the port: in the node's network, that would keep the new pod from starting beside the old.
        - name: shmgc
          image: {{ quote .Values.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - watch
            - --foreground
            - --all
            - --replace
            - --standby
            - --options={{ if not (regexMatch "(^|,)\\s*only\\s*=" (join "," $options)) }}only=kubepods*,{{ end }}metrics={{ $host }}:{{ .Values.metrics.port }}
            {{- range $options }}
            - {{ print "--options=" . | quote }}
            {{- end }}
            {{- if .Values.dryRun }}
            - --options=dry_run
            {{- end }}
          securityContext:
            {{- toYaml $security | nindent 12 }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          # The old pod answers the new one's probes too, so the delay is what keeps it if the new one exits.
          # minReadySeconds would not do: with it a surge can stall.
          readinessProbe:
            httpGet:
              {{- include "shmgc.healthz" . | nindent 14 }}
            initialDelaySeconds: 10
            periodSeconds: 3
            timeoutSeconds: 10
          # After a restart the files that exist are kept for good, so it comes late.
          livenessProbe:
            httpGet:
              {{- include "shmgc.healthz" . | nindent 14 }}
            periodSeconds: 60
            timeoutSeconds: 30
          volumeMounts:
            - { name: sockets, mountPath: /run/shmgc }
      volumes:
        - name: sockets
          hostPath: { path: /run/shmgc, type: DirectoryOrCreate }
