apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "clusterhub.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  {{- $hasProxy := include "clusterhub.hasProxy" . }}
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  selector:
    matchLabels:
      {{- include "clusterhub.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "clusterhub.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "clusterhub.account" . }}
      # A Service named clusterhub would otherwise set variables that look like flags.
      enableServiceLinks: false
      # For the pause before the signal (5 s), the handover (up to 23 s) and the drains (up to 21 s).
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: hub
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --listen=:8443
            - --advertise-address=$(POD_IP)
            - --leader-elect
            - --leader-elect-namespace={{ .Release.Namespace }}
            - --log-format=json
            - --auth={{ .Values.auth }}
            - --hub-name={{ .Values.hubName }}
            - --discover={{ join "," .Values.discover | default "none" }}
            - --catch-up={{ include "clusterhub.catchUp" . }}
            - --manifest-sets={{ .Values.manifestSets.enabled }}
            {{- if .Values.namespaced }}
            - --namespace={{ .Release.Namespace }}
            {{- end }}
            {{- with .Values.pause.capiAfter }}
            - --capi-pause-after={{ . }}
            {{- end }}
            {{- with .Values.pause.argocdAfter }}
            - --argocd-pause-after={{ . }}
            {{- end }}
            {{- if .Values.publishClusterProfiles }}
            - --publish-cluster-profiles
            {{- if and (include "clusterhub.hasGateway" .) .Values.gateway.url }}
            - {{ printf "--gateway-url=%s" .Values.gateway.url | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.hostEndpoints.enabled }}
            - {{ printf "--host-endpoints=%s" .Values.hostEndpoints.selector | quote }}
            {{- end }}
            {{- with .Values.loadBalancers }}
            {{- if .enabled }}
            - {{ printf "--load-balancers=%s" .selector | quote }}
            - {{ printf "--load-balancer-backend-cidrs=%s" (join "," .backendCIDRs) | quote }}
            {{- range .annotations }}
            - {{ printf "--load-balancer-annotations=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- with .Values.cloudIdentityNamespaces }}
            - --cloud-identity-namespaces={{ join "," . }}
            {{- end }}
            {{- if include "clusterhub.keepsCertificate" . }}
            - --tls-secret={{ include "clusterhub.tlsSecret" . }}
            - {{ printf "--tls-names=%s" (include "clusterhub.tlsNames" .) | quote }}
            {{- else if .Values.tls.secretName }}
            - --tls-cert-file=/tls/tls.crt
            - --tls-key-file=/tls/tls.key
            {{- end }}
            {{- if $hasProxy }}
            - --proxy-listen=:3128
            {{- if .Values.proxy.passwordSecretName }}
            - --proxy-password-file=/proxy/passwords
            {{- else }}
            - --proxy-password-secret={{ include "clusterhub.passwordSecret" . }}
            {{- with .Values.proxy.namespaces }}
            - --proxy-url-namespaces={{ join "," . }}
            - --proxy-service={{ include "clusterhub.name" $ }}-proxy.{{ $.Release.Namespace }}.svc:3128
            {{- end }}
            {{- end }}
            {{- range .Values.proxy.allow }}
            - {{ printf "--proxy-allow=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- if include "clusterhub.hasGateway" . }}
            - --gateway-listen=:8445
            {{- end }}
            {{- if include "clusterhub.hasTunnel" . }}
            - --tunnel-listen=:8444
            {{- end }}
            {{- if (.Values.notify).secretName }}
            - --notify-url-file=/notify/url
            - --notify-after={{ .Values.notify.after | default "5m" }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: CLUSTERHUB_MEMORY_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: api, containerPort: 8443}
          {{- if include "clusterhub.hasGateway" . }}
            - {name: gateway, containerPort: 8445}
          {{- end }}
          {{- if include "clusterhub.hasTunnel" . }}
            - {name: tunnel, containerPort: 8444}
          {{- end }}
          {{- if $hasProxy }}
            - {name: proxy, containerPort: 3128}
          {{- end }}
          # Callers keep arriving until every node has dropped this pod from the Service.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
          # On a busy node, a hub that is still starting would fail its liveness probe.
          startupProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ include "clusterhub.scheme" . | upper }}}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ include "clusterhub.scheme" . | upper }}}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ include "clusterhub.scheme" . | upper }}}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- $mounts := .Values.volumeMounts }}
          {{- $volumes := .Values.volumes }}
          {{- with .Values.tls.secretName }}
          {{- $mounts = append $mounts (dict "name" "tls" "mountPath" "/tls" "readOnly" true) }}
          {{- $volumes = append $volumes (dict "name" "tls" "secret" (dict "secretName" .)) }}
          {{- end }}
          {{- if and $hasProxy .Values.proxy.passwordSecretName }}
          {{- $mounts = append $mounts (dict "name" "proxy" "mountPath" "/proxy" "readOnly" true) }}
          {{- $volumes = append $volumes (dict "name" "proxy" "secret" (dict "secretName" (include "clusterhub.passwordSecret" .))) }}
          {{- end }}
          {{- with (.Values.notify).secretName }}
          {{- $mounts = append $mounts (dict "name" "notify" "mountPath" "/notify" "readOnly" true) }}
          {{- $volumes = append $volumes (dict "name" "notify" "secret" (dict "secretName" .)) }}
          {{- end }}
          {{- with $mounts }}
          volumeMounts: {{ toJson . }}
          {{- end }}
      {{- with $volumes }}
      volumes: {{ toJson . }}
      {{- end }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" "topologySpreadConstraints" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- if not .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "clusterhub.selector" $ | nindent 14 }}
        {{- end }}
      {{- end }}
{{- if and .Values.podDisruptionBudget.enabled (gt (int .Values.replicaCount) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "clusterhub.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # Otherwise two replicas that keep crashing would block every drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "clusterhub.selector" . | nindent 6 }}
{{- end }}
