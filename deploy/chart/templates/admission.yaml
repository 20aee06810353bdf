{{- if and .Values.rbac.create (ne (toString .Values.rbac.admissionPolicy) "false") }}
{{- $name := printf "%s.%s" (include "clusterhub.name" .) .Release.Namespace }}
# RBAC cannot tell the hub's Secrets and ConfigMaps from others. Without this, the hub could create a Secret that
# Kubernetes fills with any account's token.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets, configmaps], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: is-the-hub
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "clusterhub.account" . }}"
  variables:
    - name: versions
      expression: "[object, oldObject].filter(version, version != null)"
    - name: isSecret
      expression: request.resource.resource == "secrets"
    - name: hasOwnName
      expression: >-
        variables.versions.all(version, version.metadata.name.matches(variables.isSecret
          ? "-((source|revision)-[a-z0-9]+|credentials|join|renewed-token|kubeconfig|argocd|tunnel-ca|digest-key)$"
          : "-(source|revision|history)-|-notifications$"))
    - name: hasOwnType
      expression: >-
        !variables.isSecret || variables.versions.all(version,
          version.type in ["Opaque", "kubernetes.io/tls", "clusterhub.dev/manifests"])
    - name: hasOwnMark
      expression: >-
        variables.versions.all(version,
          "clusterhub.dev/written-for" in version.metadata.?annotations.orValue({}) ||
          ["hub", "belongs-to", "source-of", "revision-of", "history-of"].exists(mark,
            "clusterhub.dev/" + mark in version.metadata.?labels.orValue({})))
    - name: isOfTheInstallation
      expression: >-
        variables.isSecret && variables.versions.all(version,
          version.metadata.namespace + "/" + version.metadata.name in {{ include "clusterhub.keptSecrets" . | splitList "," | toJson }})
    # Pausing a cluster of Argo CD changes nothing but annotations of its Secret.
    - name: pausesArgoCD
      expression: >-
        {{ not (empty .Values.pause.argocdAfter) }} && variables.isSecret && request.operation == "UPDATE" &&
        oldObject.metadata.?labels["argocd.argoproj.io/secret-type"].orValue("") == "cluster" &&
        object.metadata.?labels == oldObject.metadata.?labels && object.?data == oldObject.?data
  validations:
    - expression: >-
        (variables.hasOwnType && (variables.isOfTheInstallation || (variables.hasOwnName && variables.hasOwnMark))) ||
        variables.pausesArgoCD
      message: the hub may write only its own Secrets and ConfigMaps
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
