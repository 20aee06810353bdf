{{- with .Values.ingress }}
{{- if .enabled }}
{{- if ne $.Values.auth "kubernetes" }}
{{- fail "an Ingress with auth=none would let anyone suspend clusters; set auth=kubernetes" }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "clusterhub.metadata" $ | nindent 2 }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  # Callers send their tokens, so it is never served in clear.
  tls:
    - hosts: [{{ required "ingress.host is required" .host | quote }}]
      {{- with .tlsSecretName }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: {{ quote .path }}
            pathType: {{ .pathType }}
            backend:
              service: {name: {{ include "clusterhub.name" $ }}, port: {name: api}}
{{- end }}
{{- end }}
