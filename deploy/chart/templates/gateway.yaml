{{- if include "clusterhub.hasGateway" . }}
{{- if not (include "clusterhub.tlsSecret" .) }}
{{- fail "gateway.enabled needs a certificate that callers can verify; set tls.secretName" }}
{{- end }}
{{- $name := printf "%s-gateway" (include "clusterhub.name" .) }}
{{- $service := .Values.gateway.service | default dict }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- with $service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $service.type | default "ClusterIP" }}
  selector:
    {{- include "clusterhub.selector" . | nindent 4 }}
  ports:
    - {name: gateway, port: 8445, targetPort: gateway}
{{- /* Any policy that selects the pods closes all their other ports. */}}
{{- if or .Values.networkPolicy.enabled (include "clusterhub.hasProxy" .) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  podSelector:
    matchLabels:
      {{- include "clusterhub.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: gateway}]
      {{- with .Values.gateway.from }}
      from:
        - podSelector:
            matchLabels:
              {{- include "clusterhub.selector" $ | nindent 14 }}
        {{- range . }}
        - {{ toJson . }}
        {{- end }}
      {{- end }}
{{- end }}
{{- end }}
