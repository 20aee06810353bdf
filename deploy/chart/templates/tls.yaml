{{- if and (include "clusterhub.tlsSecret" .) (not .Values.tls.secretName) }}
{{- $name := include "clusterhub.name" . }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace (include "clusterhub.tlsSecret" .) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "clusterhub.tlsSecret" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "clusterhub.selector" . | nindent 4 }}
type: kubernetes.io/tls
{{- if $existing }}
data: {{ toJson $existing.data }}
{{- else }}
{{- /* The CA's key is kept nowhere, so it can sign nothing else. */}}
{{- $authority := genCA (printf "%s-ca" $name) 3650 }}
{{- $hosts := list (include "clusterhub.host" .) (printf "%s.%s" $name .Release.Namespace) $name "localhost" }}
{{- if include "clusterhub.hasGateway" . }}
{{- $hosts = concat $hosts (list (printf "%s-gateway.%s.svc" $name .Release.Namespace)) (.Values.gateway.hosts | default list) }}
{{- end }}
{{- $certificate := genSignedCert $name (list "127.0.0.1") $hosts 3650 $authority }}
data:
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $certificate.Cert }}
  tls.key: {{ b64enc $certificate.Key }}
{{- end }}
{{- end }}
