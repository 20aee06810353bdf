{{- define "clusterhub.name" -}}
{{ ternary .Release.Name (printf "%s-clusterhub" .Release.Name) (contains "clusterhub" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "clusterhub.account" -}}
{{ .Values.serviceAccount.name | default (include "clusterhub.name" .) }}
{{- end }}

{{- define "clusterhub.selector" -}}
app.kubernetes.io/name: clusterhub
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "clusterhub.metadata" -}}
name: {{ include "clusterhub.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "clusterhub.selector" . | nindent 2 }}
{{- end }}

{{- define "clusterhub.scheme" -}}
{{ if or (eq .Values.auth "kubernetes") .Values.tls.secretName }}https{{ else }}http{{ end }}
{{- end }}

{{- define "clusterhub.host" -}}
{{ include "clusterhub.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* The Secret with the certificate of all replicas. Empty if they have none in common. */}}
{{- define "clusterhub.tlsSecret" -}}
{{- if .Values.tls.secretName }}
{{- .Values.tls.secretName }}
{{- else if and .Values.tls.generate (eq .Values.auth "kubernetes") }}
{{- include "clusterhub.name" . }}-tls
{{- end }}
{{- end }}

{{/* Not empty if the hub makes that Secret. */}}
{{- define "clusterhub.keepsCertificate" -}}
{{ if and (include "clusterhub.tlsSecret" .) (not .Values.tls.secretName) }}true{{ end }}
{{- end }}

{{- define "clusterhub.tlsNames" -}}
{{- $name := include "clusterhub.name" . }}
{{- $names := list (include "clusterhub.host" .) (printf "%s.%s" $name .Release.Namespace) $name "localhost" "127.0.0.1" }}
{{- if include "clusterhub.hasGateway" . }}
{{- $names = concat $names (list (printf "%s-gateway.%s.svc" $name .Release.Namespace)) (.Values.gateway.hosts | default list) }}
{{- end }}
{{- join "," $names }}
{{- end }}

{{/* NAMESPACE/NAME of each Secret that the hub makes for this installation, separated by commas. */}}
{{- define "clusterhub.keptSecrets" -}}
{{- $secrets := list }}
{{- if include "clusterhub.keepsCertificate" . }}
{{- $secrets = append $secrets (printf "%s/%s" .Release.Namespace (include "clusterhub.tlsSecret" .)) }}
{{- end }}
{{- if and (include "clusterhub.hasProxy" .) (not .Values.proxy.passwordSecretName) }}
{{- $secrets = append $secrets (printf "%s/%s" .Release.Namespace (include "clusterhub.passwordSecret" .)) }}
{{- range .Values.proxy.namespaces }}
{{- $secrets = append $secrets (printf "%s/clusterhub-proxy" .) }}
{{- end }}
{{- end }}
{{- join "," $secrets }}
{{- end }}

{{/*
Up to 21ea79c the chart made those Secrets, and Helm deletes what a chart no longer has. So the first upgrade lists such a
Secret once more, unchanged, and tells Helm to keep it. Takes root, namespace and name.
*/}}
{{- define "clusterhub.handOver" -}}
{{- $existing := lookup "v1" "Secret" .namespace .name }}
{{- $annotations := dig "metadata" "annotations" dict $existing }}
{{- if and (eq (get $annotations "meta.helm.sh/release-name") .root.Release.Name) (not (hasKey $annotations "helm.sh/resource-policy")) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .name }}
  namespace: {{ .namespace | quote }}
  labels:
    {{- include "clusterhub.selector" .root | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
type: {{ $existing.type }}
data: {{ toJson $existing.data }}
{{- end }}
{{- end }}

{{/* A role and its binding to the hub. Takes root, suffix, cluster (a boolean), rules (text) and perhaps namespace. */}}
{{- define "clusterhub.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" .cluster }}
{{- $name := printf "%s%s" (include "clusterhub.name" .root) .suffix }}
{{- if or .cluster .namespace }}{{ $name = printf "%s:%s" .root.Release.Namespace $name }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- if not .cluster }}
  namespace: {{ .namespace | default .root.Release.Namespace | quote }}
  {{- end }}
rules:
  {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if not .cluster }}
  namespace: {{ .namespace | default .root.Release.Namespace | quote }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "clusterhub.account" .root | quote }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}

{{/* Not empty if the proxy is on. `helm upgrade --reuse-values` from a release without it gives no such value. */}}
{{- define "clusterhub.hasProxy" -}}
{{ if (.Values.proxy).enabled }}true{{ end }}
{{- end }}

{{/* The value of --catch-up. */}}
{{- define "clusterhub.catchUp" -}}
{{- $sources := .Values.catchUp }}
{{- if kindIs "invalid" $sources }}
{{- $sources = ternary (without .Values.discover "capi" "secrets") list (not (empty (include "clusterhub.hasProxy" .))) }}
{{- end }}
{{- join "," $sources | default "none" }}
{{- end }}

{{- define "clusterhub.passwordSecret" -}}
{{ .Values.proxy.passwordSecretName | default (printf "%s-proxy-passwords" (include "clusterhub.name" .)) }}
{{- end }}

{{/* Not empty if the gateway is on. */}}
{{- define "clusterhub.hasGateway" -}}
{{ if (.Values.gateway).enabled }}true{{ end }}
{{- end }}

{{/* Not empty if the hub accepts agents. */}}
{{- define "clusterhub.hasTunnel" -}}
{{ if (.Values.tunnel).enabled }}true{{ end }}
{{- end }}
