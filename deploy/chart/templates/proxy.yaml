{{- if include "clusterhub.hasProxy" . }}
{{- $name := printf "%s-proxy" (include "clusterhub.name" .) }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "clusterhub.selector" . | nindent 4 }}
spec:
  selector:
    {{- include "clusterhub.selector" . | nindent 4 }}
  ports:
    - {name: proxy, port: 3128, targetPort: proxy, appProtocol: tcp}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "clusterhub.selector" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "clusterhub.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: proxy}]
      from:
        # The hub itself, for a cluster whose proxy-url names this Service.
        - podSelector:
            matchLabels:
              {{- include "clusterhub.selector" . | nindent 14 }}
        {{- range .Values.proxy.namespaces }}
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}}
        {{- end }}
        {{- range .Values.proxy.from }}
        - {{ toJson . }}
        {{- end }}
    {{- if not .Values.networkPolicy.enabled }}
    # A policy closes every port that it does not name.
    - ports: [{port: api}]
    {{- end }}
{{- if not .Values.proxy.passwordSecretName }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace (include "clusterhub.passwordSecret" .) }}
{{- $passwords := dig "data" "passwords" "" $existing | b64dec | default (randAlphaNum 32) }}
{{- $newest := regexFind "[^\r\n]+" (trim $passwords) | trim | urlquery | replace "+" "%20" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "clusterhub.passwordSecret" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "clusterhub.selector" . | nindent 4 }}
data:
  passwords: {{ b64enc $passwords }}
{{- range .Values.proxy.namespaces }}
---
apiVersion: v1
kind: Secret
metadata:
  name: clusterhub-proxy
  namespace: {{ quote . }}
  labels:
    {{- include "clusterhub.selector" $ | nindent 4 }}
data:
  url: {{ printf "http://clusterhub:%s@%s.%s.svc:3128" $newest $name $.Release.Namespace | b64enc }}
{{- end }}
{{- end }}
{{- end }}
