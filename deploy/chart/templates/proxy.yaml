{{- if include "clusterhub.hasProxy" . }}
{{- $name := printf "%s-proxy" (include "clusterhub.name" .) }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "clusterhub.selector" . | nindent 4 }}
spec:
  selector:
    {{- include "clusterhub.selector" . | nindent 4 }}
  ports:
    - {name: proxy, port: 3128, targetPort: proxy, appProtocol: tcp}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "clusterhub.selector" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "clusterhub.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: proxy}]
      from:
        # The hub itself, for a cluster whose proxy-url names this Service.
        - podSelector:
            matchLabels:
              {{- include "clusterhub.selector" . | nindent 14 }}
        {{- range .Values.proxy.namespaces }}
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}}
        {{- end }}
        {{- range .Values.proxy.from }}
        - {{ toJson . }}
        {{- end }}
    {{- if not .Values.networkPolicy.enabled }}
    # A policy closes every port that it does not name.
    - ports: [{port: api}]
    {{- end }}
{{- if not .Values.proxy.passwordSecretName }}
{{- include "clusterhub.handOver" (dict "root" . "namespace" .Release.Namespace "name" (include "clusterhub.passwordSecret" .)) }}
{{- range .Values.proxy.namespaces }}
{{- include "clusterhub.handOver" (dict "root" $ "namespace" . "name" "clusterhub-proxy") }}
{{- end }}
{{- end }}
{{- end }}
