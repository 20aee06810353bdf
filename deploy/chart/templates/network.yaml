apiVersion: v1
kind: Service
metadata:
  {{- include "clusterhub.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "clusterhub.selector" . | nindent 4 }}
  ports:
    - {name: api, port: 8443, targetPort: api, appProtocol: {{ include "clusterhub.scheme" . }}}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "clusterhub.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "clusterhub.selector" . | nindent 6 }}
  # Egress stays open: the clusters can be anywhere.
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: api}]
      from:
        - podSelector:
            matchLabels:
              {{- include "clusterhub.selector" . | nindent 14 }}
        {{- range .Values.networkPolicy.from }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
