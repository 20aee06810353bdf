{{/* The Service and the NetworkPolicy of a port that callers reach from outside. Takes root, name, port and values. */}}
{{- define "clusterhub.openPort" -}}
{{- $root := .root }}
{{- $name := printf "%s-%s" (include "clusterhub.name" $root) .name }}
{{- $service := .values.service | default dict }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ $root.Release.Namespace | quote }}
  {{- with $service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $service.type | default "ClusterIP" }}
  selector:
    {{- include "clusterhub.selector" $root | nindent 4 }}
  ports:
    - {name: {{ .name }}, port: {{ .port }}, targetPort: {{ .name }}}
{{- /* Any policy that selects the pods closes all their other ports. */}}
{{- if or $root.Values.networkPolicy.enabled (include "clusterhub.hasProxy" $root) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ $root.Release.Namespace | quote }}
spec:
  podSelector:
    matchLabels:
      {{- include "clusterhub.selector" $root | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ .name }}}]
      {{- with .values.from }}
      from:
        - podSelector:
            matchLabels:
              {{- include "clusterhub.selector" $root | nindent 14 }}
        {{- range . }}
        - {{ toJson . }}
        {{- end }}
      {{- end }}
{{- end }}
{{- end }}
