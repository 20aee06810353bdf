{{- if include "clusterhub.keepsCertificate" . }}
{{- include "clusterhub.handOver" (dict "root" . "namespace" .Release.Namespace "name" (include "clusterhub.tlsSecret" .)) }}
{{- end }}
