{{- define "clusterhub.rules" -}}
- {apiGroups: [clusterhub.dev], resources: [workloadclusters], verbs: [get, list, watch, patch]}
- {apiGroups: [clusterhub.dev], resources: [workloadclusters/status], verbs: [patch]}
- {apiGroups: [clusterhub.dev], resources: [linkprofiles], verbs: [list, watch]}
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
{{- /* For the copies of histories and of each set's revisions, and the record of notifications. */}}
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
{{- /* Its UID tells this installation from one in another management cluster. */}}
- {apiGroups: [""], resources: [namespaces], resourceNames: [{{ ternary .Release.Namespace "kube-system" .Values.namespaced | quote }}], verbs: [get]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- if .Values.discover }}
- {apiGroups: [clusterhub.dev], resources: [workloadclusters], verbs: [create, delete]}
{{- end }}
{{- if has "capi" .Values.discover }}
- {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [get, list, watch]}
- {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [list, watch]}
{{- else if include "clusterhub.hasProxy" . }}
- {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [list, watch]}
{{- end }}
{{- $catchUp := splitList "," (include "clusterhub.catchUp" .) }}
{{- if has "flux" (concat .Values.discover $catchUp) }}
{{- $verbs := ternary "[list, watch, patch]" "[list, watch]" (has "flux" $catchUp) }}
- {apiGroups: [kustomize.toolkit.fluxcd.io], resources: [kustomizations], verbs: {{ $verbs }}}
- {apiGroups: [helm.toolkit.fluxcd.io], resources: [helmreleases], verbs: {{ $verbs }}}
{{- end }}
{{- if has "argocd" (concat .Values.discover $catchUp) }}
- {apiGroups: [argoproj.io], resources: [applications], verbs: {{ ternary "[list, watch, patch]" "[list, watch]" (has "argocd" $catchUp) }}}
{{- end }}
{{- if .Values.pause.capiAfter }}
- {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [patch]}
{{- end }}
{{- if .Values.pause.argocdAfter }}
- {apiGroups: [""], resources: [secrets], verbs: [patch]}
{{- end }}
{{- if (.Values.tokenRenewal).enabled }}
- {apiGroups: [""], resources: [secrets], verbs: [create, patch, delete]}
{{- end }}
{{- if include "clusterhub.hasTunnel" . }}
{{- /* For the hub's CA, and the credentials that it publishes for other controllers. */}}
- {apiGroups: [""], resources: [secrets], verbs: [create, patch, delete]}
{{- end }}
{{- if .Values.publishClusterProfiles }}
- {apiGroups: [multicluster.x-k8s.io], resources: [clusterprofiles], verbs: [list, watch, create, delete]}
- {apiGroups: [multicluster.x-k8s.io], resources: [clusterprofiles/status], verbs: [patch]}
{{- end }}
{{- if .Values.manifestSets.enabled }}
- {apiGroups: [clusterhub.dev], resources: [manifestsets], verbs: [get, list, watch, patch]}
- {apiGroups: [clusterhub.dev], resources: [manifestsets/status], verbs: [patch]}
{{- /* For the copies of revisions that hold Secrets. */}}
- {apiGroups: [""], resources: [secrets], verbs: [create, patch, delete]}
{{- end }}
{{- if .Values.loadBalancers.enabled }}
- {apiGroups: [""], resources: [services], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch, create, patch, delete]}
{{- end }}
{{- end }}

{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "clusterhub.account" . }}
  namespace: {{ .Release.Namespace | quote }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}
{{- if .Values.rbac.create }}
{{- include "clusterhub.grant" (dict "root" . "suffix" "" "cluster" (not .Values.namespaced) "rules" (include "clusterhub.rules" .)) }}
{{- $leases := "- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, create, patch, delete]}" }}
{{- include "clusterhub.grant" (dict "root" . "suffix" "-leases" "cluster" false "rules" $leases) }}
{{- range compact (splitList "," (include "clusterhub.keptSecrets" .)) }}
{{- $rules := printf "- {apiGroups: [\"\"], resources: [secrets], verbs: [create]}\n- {apiGroups: [\"\"], resources: [secrets], resourceNames: [%s], verbs: [get, list, watch, patch]}" (base .) }}
{{- include "clusterhub.grant" (dict "root" $ "suffix" (printf ":%s" (base .)) "cluster" false "namespace" (dir .) "rules" $rules) }}
{{- end }}
{{- if or (eq .Values.auth "kubernetes") (include "clusterhub.hasGateway" .) }}
{{- $reviews := "- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}\n- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}" }}
{{- include "clusterhub.grant" (dict "root" . "suffix" "-reviews" "cluster" true "rules" $reviews) }}
{{- end }}
{{- $kind := ternary "Role" "ClusterRole" .Values.namespaced }}
{{- range $role, $rule := dict "viewer" "" "on-call" "- {apiGroups: [clusterhub.dev], resources: [workloadclusters/probe, workloadclusters/suspend, workloadclusters/maintenance], verbs: [create]}" }}
---
# Bound to nobody. A viewer sees the dashboard and the hub's objects. On call, one can also probe, suspend and start maintenance.
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- if $.Values.namespaced }}
  name: {{ include "clusterhub.name" $ }}-{{ $role }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- else }}
  name: {{ $.Release.Namespace }}:{{ include "clusterhub.name" $ }}-{{ $role }}
  {{- end }}
rules:
  - {apiGroups: [clusterhub.dev], resources: [workloadclusters, manifestsets, linkprofiles], verbs: [get, list, watch]}
  {{ $rule }}
{{- end }}
{{- end }}
