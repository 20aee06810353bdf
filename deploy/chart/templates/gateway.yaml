{{- if include "clusterhub.hasGateway" . }}
{{- if not (include "clusterhub.tlsSecret" .) }}
{{- fail "gateway.enabled needs a certificate that callers can verify; set tls.secretName" }}
{{- end }}
{{ include "clusterhub.openPort" (dict "root" . "name" "gateway" "port" 8445 "values" .Values.gateway) }}
{{- end }}
