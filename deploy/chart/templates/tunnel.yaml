{{- if include "clusterhub.hasTunnel" . }}
{{ include "clusterhub.openPort" (dict "root" . "name" "tunnel" "port" 8444 "values" .Values.tunnel) }}
{{- if (.Values.tunnel.ingress).enabled }}
{{- $name := printf "%s-tunnel" (include "clusterhub.name" .) }}
{{- with .Values.tunnel.ingress }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ required "tunnel.ingress.host is required" .host | quote }}]
      {{- with .tlsSecretName }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ $name }}, port: {name: tunnel}}
{{- end }}
{{- end }}
{{- end }}
