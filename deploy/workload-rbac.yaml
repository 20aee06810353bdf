# The hub's roles in a workload cluster. `clusterhub register` and `clusterhub join` apply those that are needed;
# see docs/adding-clusters.md. If you apply this file yourself, the first role is all that the hub needs to track a
# cluster. Bind the others only where you use their features.
apiVersion: v1
kind: ServiceAccount
metadata: {name: clusterhub, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: clusterhub}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: clusterhub}
subjects: [{kind: ServiceAccount, name: clusterhub, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: clusterhub}
rules:
  - {nonResourceURLs: [/readyz, /version], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  # Its UID tells a replaced cluster from the old one.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [sriovnetwork.openshift.io], resources: [sriovnetworknodestates], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: clusterhub-host-endpoints}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - apiGroups: [projectcalico.org, crd.projectcalico.org]
    resources: [hostendpoints]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [projectcalico.org, crd.projectcalico.org]
    resources: [kubecontrollersconfigurations]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: clusterhub-load-balancers}
rules:
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [services/status], verbs: [patch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
# For ManifestSets. This is as good as cluster-admin: an add-on brings roles of its own, and only a caller with
# `escalate` and `bind` may create and bind a role that grants more than the caller has.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: clusterhub-delivery}
rules:
  - {apiGroups: ["*"], resources: ["*"], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, clusterroles], verbs: [escalate, bind]}
---
# For the gateway. The hub impersonates only names that start with `clusterhub:`, but RBAC cannot match a prefix. So
# whoever holds this account's token can act as anyone, cluster-admin included. docs/gateway.md shows how to narrow it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: clusterhub-gateway}
rules:
  - {apiGroups: [""], resources: [users, groups], verbs: [impersonate]}
---
# For a gateway that only reads, in place of the role above. It takes constrained impersonation, which Kubernetes 1.36
# has by default, and grants nothing elsewhere. Its holder can read as anyone but system:masters, a node or a service
# account. That includes Secrets and nodes/proxy.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: clusterhub-gateway-read-only}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [users, groups], verbs: ["impersonate:user-info"]}
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: ["impersonate-on:user-info:get", "impersonate-on:user-info:list", "impersonate-on:user-info:watch"]
  - {nonResourceURLs: ["*"], verbs: ["impersonate-on:user-info:get"]}
  # By which the hub proves that impersonation works.
  - {apiGroups: [authentication.k8s.io], resources: [selfsubjectreviews], verbs: ["impersonate-on:user-info:create"]}
