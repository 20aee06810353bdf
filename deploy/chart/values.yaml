image:
  # No image is published. Build one with deploy/build-image, push it to your registry, and name it here.
  repository: clusterhub
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicaCount: 2
# Marks what this hub owns. Two hubs that share a cluster need different names, and it must not change later.
hubName: clusterhub
# Serve only the release's namespace, with a Role in place of a ClusterRole.
namespaced: false
# Any of capi, argocd, flux and secrets.
discover: [capi]
# The controllers to ask for another try when a cluster returns: any of flux and argocd. By default those of
# `discover`, if the proxy is on.
catchUp: null
# The namespaces whose registrations may use the pod's own AWS, Google or Azure identity. See docs/registration.md.
cloudIdentityNamespaces: []

# A CONNECT proxy that keeps Flux, Cluster API and Argo CD from waiting for dead clusters.
proxy:
  enabled: false
  # The namespaces of the controllers that use it, such as [flux-system]. The NetworkPolicy admits each, and each gets
  # the Secret clusterhub-proxy, whose key `url` is the proxy's URL with its password.
  namespaces: []
  # Other peers for the NetworkPolicy to admit.
  from: []
  # Other destinations to pass through, such as kms.*.amazonaws.com:443.
  allow: []
  # A Secret of your own, with the key `passwords`. You then make the controllers' Secrets too. Without one, the hub
  # makes a password and keeps it.
  passwordSecretName: ""

# One address for kubectl and `clusterhub get` to reach every cluster. It needs a certificate, from `tls`.
gateway:
  enabled: false
  # The names and addresses by which callers reach it from outside. The hub adds them to its certificate.
  hosts: []
  # With publishClusterProfiles, the URL that each profile names, such as https://hub.example:8445.
  url: ""
  # TLS must reach the hub unopened, so use a Service of type LoadBalancer or an ingress that passes TLS through.
  service:
    type: ClusterIP
    annotations: {}
  # Peers for the NetworkPolicy to admit. Empty admits all, since each caller needs a token.
  from: []

# Accepts the agents of clusters that the hub cannot dial. docs/adding-clusters.md shows how to join one.
tunnel:
  enabled: false
  # Agents reach it through a Service of type LoadBalancer, or through the ingress.
  service:
    type: ClusterIP
    annotations: {}
  # The ingress controller must pass WebSockets. It may end TLS, since each tunnel has its own inside.
  ingress:
    enabled: false
    className: ""
    host: ""
    tlsSecretName: ""
    annotations: {}
  # Peers for the NetworkPolicy to admit. Empty admits all, since each agent needs a certificate.
  from: []

# Posts outages and returns to a webhook, such as a chat's. See docs/monitoring.md.
notify:
  # A Secret of your own, whose key `url` is the webhook's URL. Empty means no messages.
  secretName: ""
  # How long an outage must last before it is told.
  after: 5m

# Lets the hub write the Secrets in which it keeps the renewed tokens of registered clusters.
tokenRenewal:
  enabled: true

pause:
  # Such as 1m. Empty means never. docs/protect-your-controllers.md says what a pause blocks.
  capiAfter: ""
  argocdAfter: ""
publishClusterProfiles: false
manifestSets:
  enabled: true
hostEndpoints:
  enabled: false
  # A label selector; empty means every cluster.
  selector: ""
loadBalancers:
  enabled: false
  selector: ""
  # Required when enabled.
  backendCIDRs: []
  # Globs of the annotations to copy from workload Services.
  annotations: []

# kubernetes, or none to let anyone in.
auth: kubernetes
tls:
  # A kubernetes.io/tls Secret of your own.
  secretName: ""
  # Without one, the hub makes a certificate for all replicas and renews it. If this is false, each replica signs its own.
  generate: true

# For the dashboard and REST. The hub speaks HTTPS, and streams events that must not be buffered; most ingress
# controllers need annotations for both. With networkPolicy.enabled, add the controller to networkPolicy.from.
ingress:
  enabled: false
  className: ""
  host: ""
  # Any other path must end in a slash, and the ingress controller must strip it.
  path: /
  pathType: Prefix
  # By default the ingress controller's own certificate.
  tlsSecretName: ""
  annotations: {}

# Any other flag of `clusterhub run`.
extraArgs: []
extraEnv: []
volumes: []
volumeMounts: []

crds:
  enabled: true
  # Keep the CRDs, and so every WorkloadCluster and ManifestSet, on uninstall.
  keep: true
rbac:
  create: true
  # Limits the hub's writes to its own Secrets and ConfigMaps. Turn it off only if you may not create a
  # ValidatingAdmissionPolicy.
  admissionPolicy: true
serviceAccount:
  create: true
  # By default the release's name.
  name: ""
  # Such as those that give the pod a cloud identity.
  annotations: {}

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}
nodeSelector: {}
tolerations: []
affinity: {}
# By default the replicas spread over nodes and zones where they can.
topologySpreadConstraints: []
priorityClassName: ""
podLabels: {}
podAnnotations: {}

# Made only for more than one replica.
podDisruptionBudget:
  enabled: true
networkPolicy:
  enabled: false
  # The peers that may call the hub, beside its own replicas.
  from: []

# These two need the Prometheus operator's CRDs.
serviceMonitor:
  enabled: false
  labels: {}
  # A Secret with the key `token`. By default Prometheus sends its own service account's.
  tokenSecretName: ""
  # By default the hub is verified as SERVICE.NAMESPACE.svc, with the key ca.crt of its TLS Secret.
  tlsConfig: {}
prometheusRule:
  enabled: false
  labels: {}
  # Where you publish the manual, for the alerts' links.
  docsURL: docs
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
