{{- with .Values.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "clusterhub.metadata" $ | nindent 2 }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "clusterhub.selector" $ | nindent 6 }}
  endpoints:
    - port: api
      scheme: {{ include "clusterhub.scheme" $ }}
      {{- if .tlsConfig }}
      tlsConfig: {{ toJson .tlsConfig }}
      {{- else if include "clusterhub.tlsSecret" $ }}
      tlsConfig:
        serverName: {{ include "clusterhub.host" $ }}
        ca: {secret: {name: {{ include "clusterhub.tlsSecret" $ | quote }}, key: ca.crt}}
      {{- else if eq $.Values.auth "kubernetes" }}
      {{- fail "the ServiceMonitor sends a token, so it must verify the hub: set tls.generate, tls.secretName or serviceMonitor.tlsConfig" }}
      {{- end }}
      {{- if .tokenSecretName }}
      authorization: {credentials: {name: {{ quote .tokenSecretName }}, key: token}}
      {{- else if eq $.Values.auth "kubernetes" }}
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      {{- end }}
{{- end }}
{{- end }}
{{- with .Values.prometheusRule }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "clusterhub.metadata" $ | nindent 2 }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | replace "runbook_url: docs/" (printf "runbook_url: %s/" (trimSuffix "/" .docsURL)) | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.grafanaDashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "clusterhub.metadata" $ | nindent 2 }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  clusterhub.json: {{ $.Files.Get "files/grafana.json" | toJson }}
{{- end }}
{{- end }}
