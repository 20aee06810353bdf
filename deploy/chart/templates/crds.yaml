{{- /* Templates, because Helm never upgrades what is in a chart's crds folder. */}}
{{- if .Values.crds.enabled }}
{{- range splitList "\n---\n" (.Files.Get "files/crds.yaml") }}
{{- $crd := fromYaml . }}
{{- if $.Values.crds.keep }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- end }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
