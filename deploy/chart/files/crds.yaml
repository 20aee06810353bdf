apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    clusterctl.cluster.x-k8s.io: ""
    clusterctl.cluster.x-k8s.io/move: ""
  name: workloadclusters.clusterhub.dev
spec:
  group: clusterhub.dev
  names:
    kind: WorkloadCluster
    plural: workloadclusters
    shortNames:
    - wlc
    singular: workloadcluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .status.since
      name: Since
      type: date
    - jsonPath: .status.nodes.ready
      name: Ready
      type: integer
    - jsonPath: .status.nodes.total
      name: Nodes
      type: integer
    - jsonPath: .status.kubernetesVersion
      name: Version
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.reason=="NodesNotReady")].reason
      name: Flag
      type: string
    - jsonPath: .status.expectedOffline
      name: Expected
      type: boolean
    - jsonPath: .status.replica
      name: Replica
      priority: 1
      type: string
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A cluster that the hub tracks.
        properties:
          spec:
            description: How to reach a cluster, and how gently.
            properties:
              agent:
                description: |-
                  Reaches the cluster through its agent's tunnel. The Secret then describes the join token.
                  `clusterhub join` sets it.
                nullable: true
                properties:
                  publish:
                    description: |-
                      The Secrets in which the hub keeps the credentials of the account clusterhub-controllers:
                      Kubeconfig as NAME-kubeconfig, and ArgoCD as NAME-argocd.
                    items:
                      enum:
                      - Kubeconfig
                      - ArgoCD
                      type: string
                    maxItems: 8
                    type: array
                type: object
              health:
                description: Overrides the hub's health timings.
                nullable: true
                properties:
                  backoffMax:
                    description: The longest delay before a reconnect.
                    maxLength: 16
                    nullable: true
                    pattern: >-
                      ^(0+(\.0+)?(ms|s|m|h))*([0-9]*[1-9][0-9]*(\.[0-9]+)?|0+\.[0-9]*[1-9][0-9]*)(ms|s|m|h)([0-9]+(\.[0-9]+)?(ms|s|m|h))*$
                    type: string
                  failureThreshold:
                    description: Failures in a row that make the cluster Unreachable.
                    format: int32
                    maximum: 1000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  keepaliveInterval:
                    description: Silence after which the connection is pinged.
                    maxLength: 16
                    nullable: true
                    pattern: >-
                      ^(0+(\.0+)?(ms|s|m|h))*([0-9]*[1-9][0-9]*(\.[0-9]+)?|0+\.[0-9]*[1-9][0-9]*)(ms|s|m|h)([0-9]+(\.[0-9]+)?(ms|s|m|h))*$
                    type: string
                  keepaliveTimeout:
                    description: How long a ping waits for its answer.
                    maxLength: 16
                    nullable: true
                    pattern: >-
                      ^(0+(\.0+)?(ms|s|m|h))*([0-9]*[1-9][0-9]*(\.[0-9]+)?|0+\.[0-9]*[1-9][0-9]*)(ms|s|m|h)([0-9]+(\.[0-9]+)?(ms|s|m|h))*$
                    type: string
                  probeInterval:
                    description: Time between probes, such as 1m.
                    maxLength: 16
                    nullable: true
                    pattern: >-
                      ^(0+(\.0+)?(ms|s|m|h))*([0-9]*[1-9][0-9]*(\.[0-9]+)?|0+\.[0-9]*[1-9][0-9]*)(ms|s|m|h)([0-9]+(\.[0-9]+)?(ms|s|m|h))*$
                    type: string
                  probeTimeout:
                    description: How long a probe waits for its answer.
                    maxLength: 16
                    nullable: true
                    pattern: >-
                      ^(0+(\.0+)?(ms|s|m|h))*([0-9]*[1-9][0-9]*(\.[0-9]+)?|0+\.[0-9]*[1-9][0-9]*)(ms|s|m|h)([0-9]+(\.[0-9]+)?(ms|s|m|h))*$
                    type: string
                type: object
              limits:
                description: Overrides the hub's limits.
                nullable: true
                properties:
                  burst:
                    description: Requests allowed at once above qps.
                    format: int32
                    maximum: 100000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  concurrency:
                    description: Requests in flight.
                    format: int32
                    maximum: 1000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  connectTimeout:
                    description: DNS, TCP, proxy and TLS together, such as 20s.
                    maxLength: 16
                    nullable: true
                    pattern: >-
                      ^(0+(\.0+)?(ms|s|m|h))*([0-9]*[1-9][0-9]*(\.[0-9]+)?|0+\.[0-9]*[1-9][0-9]*)(ms|s|m|h)([0-9]+(\.[0-9]+)?(ms|s|m|h))*$
                    type: string
                  qps:
                    description: Requests a second.
                    format: double
                    nullable: true
                    type: number
                    x-kubernetes-validations:
                    - message: must be at least 0.01
                      rule: self >= 0.01
                  requestTimeout:
                    description: One request, body included.
                    maxLength: 16
                    nullable: true
                    pattern: >-
                      ^(0+(\.0+)?(ms|s|m|h))*([0-9]*[1-9][0-9]*(\.[0-9]+)?|0+\.[0-9]*[1-9][0-9]*)(ms|s|m|h)([0-9]+(\.[0-9]+)?(ms|s|m|h))*$
                    type: string
                type: object
              maintenance:
                description: Planned downtime, which raises no alert.
                nullable: true
                properties:
                  note:
                    description: What is being done.
                    maxLength: 256
                    nullable: true
                    type: string
                  until:
                    description: When it ends, such as 2027-01-04T06:00:00Z.
                    format: date-time
                    type: string
                required:
                - until
                type: object
              renewToken:
                description: |-
                  Renews the service account token of the kubeconfig, into the Secret NAME-renewed-token.
                  `clusterhub register` sets it.
                type: boolean
              secretRef:
                description: The Secret, in the same namespace, that holds the endpoint and credentials.
                properties:
                  context:
                    description: The kubeconfig's context. By default the current one, or the only one.
                    maxLength: 1024
                    minLength: 1
                    nullable: true
                    type: string
                  format:
                    description: Kubeconfig, the default, or ArgoCD for one of Argo CD's cluster Secrets.
                    enum:
                    - Kubeconfig
                    - ArgoCD
                    - null
                    nullable: true
                    type: string
                  key:
                    description: >-
                      The key of the kubeconfig. By default the first of value, value.yaml,
                      kubeconfig and config.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    type: string
                  name:
                    description: The Secret's name.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              suspend:
                default: false
                description: Closes the connection and parks all work.
                type: boolean
              systemNamespace:
                description: |-
                  The namespace in the cluster that holds the hub's account and inventories; kube-system by
                  default. It cannot change once a ManifestSet has been delivered there.
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
            required:
            - secretRef
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the hub last knew. It is written only when something changes.
            nullable: true
            properties:
              agent:
                description: Which agent counts, if the cluster has one.
                nullable: true
                properties:
                  enrolment:
                    default: ""
                    description: >-
                      Digests of the join token and of the key that has used it. Empty while no agent
                      counts.
                    type: string
                  hubAuthority:
                    default: ""
                    description: The hub's CA in PEM, which `clusterhub join` pins.
                    type: string
                  secretVersion:
                    default: ""
                    description: The resourceVersion of the join Secret.
                    type: string
                type: object
              clusterUid:
                description: |-
                  The UID of the cluster's kube-system, from the first contact. The annotation
                  clusterhub.dev/cluster-uid replaces it.
                nullable: true
                type: string
              conditions:
                default: []
                description: |-
                  Ready, Reconciling and Stalled as kstatus reads them, CredentialsValid, SettingsValid, and
                  one for each reconciler.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              expectedOffline:
                description: True while it is Unreachable in planned downtime.
                nullable: true
                type: boolean
              history:
                description: >-
                  The cluster's outages, in the hub's own versioned format. `clusterhub outages`
                  reads them.
                nullable: true
                type: string
              hub:
                description: The hub that writes this status. No other does until it is cleared.
                nullable: true
                type: string
              kubernetesVersion:
                description: The API server's version.
                nullable: true
                type: string
              lastOutage:
                description: The last time that it was Unreachable. Set once it has left that state.
                nullable: true
                properties:
                  end:
                    description: When it was Healthy or Degraded again.
                    format: date-time
                    nullable: true
                    type: string
                  start:
                    description: When it became Unreachable.
                    format: date-time
                    type: string
                required:
                - start
                type: object
              machines:
                description: The cluster's Cluster API Machines.
                nullable: true
                properties:
                  nodeLost:
                    default: 0
                    description: Whose Node is gone.
                    format: int64
                    type: integer
                  pending:
                    default: 0
                    description: With no Node yet.
                    format: int64
                    type: integer
                  ready:
                    default: 0
                    description: With a healthy Node.
                    format: int64
                    type: integer
                  total:
                    default: 0
                    description: All of them.
                    format: int64
                    type: integer
                  unhealthy:
                    default: 0
                    description: Whose Node is unready or under pressure.
                    format: int64
                    type: integer
                  unknown:
                    default: 0
                    description: Not judged, because the Nodes cannot be seen.
                    format: int64
                    type: integer
                type: object
              manifestSets:
                default: []
                description: How each ManifestSet stands here.
                items:
                  description: How one ManifestSet stands on one cluster.
                  properties:
                    health:
                      description: Healthy, Progressing or Unhealthy. Absent until the whole revision is applied.
                      nullable: true
                      type: string
                    held:
                      description: Present while the set's revision waits for a person here.
                      nullable: true
                      properties:
                        confirmation:
                          default: ""
                          description: What allows it, in the set's annotation clusterhub.dev/confirmed.
                          type: string
                        effect:
                          default: ""
                          description: What it would do.
                          type: string
                      type: object
                    message:
                      default: ""
                      description: The object and the cause, unless all is well.
                      type: string
                    name:
                      default: ""
                      description: The ManifestSet's name.
                      type: string
                    reason:
                      description: |-
                        MissingValue, if it Failed because the cluster lacks a value to substitute. Nothing was
                        written then.
                      nullable: true
                      type: string
                    revision:
                      default: ""
                      description: The revision that was last applied or tried.
                      type: string
                    state:
                      default: ""
                      description: Applied, Progressing, Failed, Conflict, Waiting or Removed.
                      type: string
                  type: object
                type: array
              message:
                description: What happened and what to check.
                nullable: true
                type: string
              nodes:
                description: The cluster's Nodes, as last seen.
                nullable: true
                properties:
                  ready:
                    default: 0
                    description: Those whose Ready condition is True.
                    format: int64
                    type: integer
                  total:
                    default: 0
                    description: All of them.
                    format: int64
                    type: integer
                type: object
              observedGeneration:
                default: -1
                description: The generation that this status describes.
                format: int64
                type: integer
              origin:
                description: >-
                  What the hub has discovered the cluster from. The hub deletes no
                  WorkloadCluster without it.
                nullable: true
                properties:
                  deleted:
                    default: false
                    description: Whether the hub saw that Cluster deleted, and not moved.
                    type: boolean
                  name:
                    default: ""
                    description: HUB/SOURCE/NAME, as in the annotation clusterhub.dev/discovered-from.
                    type: string
                  uid:
                    default: ""
                    description: The UID of a Cluster API Cluster.
                    type: string
                type: object
              reason:
                description: Why, as one word.
                nullable: true
                type: string
              replica:
                description: The replica of the hub that tracks it.
                nullable: true
                type: string
              server:
                description: The API server's URL.
                nullable: true
                type: string
              since:
                description: When it entered this state.
                format: date-time
                nullable: true
                type: string
              stage:
                description: The stage that failed, if that is not the usual one for the reason.
                nullable: true
                type: string
              state:
                description: Connecting, Healthy, Degraded, Unreachable, Suspended or Invalid.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: WorkloadCluster
        type: object
        x-kubernetes-validations:
        - message: >-
            spec.systemNamespace cannot change while ManifestSets are delivered to the
            cluster, since their inventories are there
          rule: "(has(self.spec.systemNamespace) ? self.spec.systemNamespace : 'kube-system') == (has(oldSelf.spec.systemNamespace) ? oldSelf.spec.systemNamespace : 'kube-system') || !has(oldSelf.status.manifestSets) || oldSelf.status.manifestSets.all(set, set.state == 'Failed')"
    selectableFields:
    - jsonPath: .status.state
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    clusterctl.cluster.x-k8s.io: ""
    clusterctl.cluster.x-k8s.io/move: ""
  name: manifestsets.clusterhub.dev
spec:
  group: clusterhub.dev
  names:
    kind: ManifestSet
    plural: manifestsets
    shortNames:
    - mset
    singular: manifestset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.clusters.selected
      name: Selected
      type: integer
    - jsonPath: .status.clusters.applied
      name: Applied
      type: integer
    - jsonPath: .status.clusters.healthy
      name: Healthy
      type: integer
    - jsonPath: .status.clusters.waiting
      name: Waiting
      type: integer
    - jsonPath: .status.clusters.failed
      name: Failed
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Manifests that the hub keeps applied to clusters of the same namespace.
        properties:
          spec:
            description: Which manifests go to which clusters.
            properties:
              adopt:
                description: When to take over an object that a cluster already has. IfLossless by default.
                enum:
                - IfLossless
                - Always
                - null
                nullable: true
                type: string
              clusterSelector:
                description: Selects WorkloadClusters of the same namespace; {} selects all.
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              deletionPolicy:
                default: Orphan
                description: What happens to the objects when a cluster stops matching or the set is deleted.
                enum:
                - Orphan
                - Delete
                type: string
              orphanAfter:
                description: How long deleting the set under Delete waits for clusters. 1h by default.
                maxLength: 16
                nullable: true
                pattern: >-
                  ^(0+(\.0+)?(ms|s|m|h))*([0-9]*[1-9][0-9]*(\.[0-9]+)?|0+\.[0-9]*[1-9][0-9]*)(ms|s|m|h)([0-9]+(\.[0-9]+)?(ms|s|m|h))*$
                type: string
              prune:
                default: true
                description: Whether to delete what leaves the sources. True by default.
                nullable: true
                type: boolean
              rollout:
                description: Bounds how many clusters change at once. Without it, all do.
                nullable: true
                properties:
                  maxUnavailable:
                    description: |-
                      How many clusters may be updated and not yet healthy: a number, or a percentage that is
                      rounded up.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be at least 1 and below 2147483648, or a percentage from 1% to 100%
                      rule: "type(self) == int ? (self >= 1 && self <= 2147483647) : self.matches('^([1-9][0-9]?|100)%$')"
                  waves:
                    description: |-
                      Groups of clusters that take a revision one after another. A cluster is in the first wave
                      that selects it, and clusters in no wave come last.
                    items:
                      description: A group of clusters that must prove a revision before the next group gets it.
                      properties:
                        clusterSelector:
                          description: Selects among the set's clusters.
                          properties:
                            matchExpressions:
                              description: >-
                                matchExpressions is a list of label selector requirements. The requirements are
                                ANDed.
                              items:
                                description: >-
                                  A label selector requirement is a selector that contains values, a key, and an
                                  operator that relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: >-
                                      operator represents a key's relationship to a set of values. Valid operators
                                      are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: >-
                                      values is an array of string values. If the operator is In or NotIn, the values
                                      array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                      array must be empty. This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: >-
                                matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                "key", the operator is "In", and the values array contains only "value". The
                                requirements are ANDed.
                              type: object
                          type: object
                        soak:
                          description: How long its clusters must stay healthy before the next wave starts.
                          maxLength: 16
                          nullable: true
                          pattern: >-
                            ^(0+(\.0+)?(ms|s|m|h))*([0-9]*[1-9][0-9]*(\.[0-9]+)?|0+\.[0-9]*[1-9][0-9]*)(ms|s|m|h)([0-9]+(\.[0-9]+)?(ms|s|m|h))*$
                          type: string
                      required:
                      - clusterSelector
                      type: object
                    maxItems: 32
                    type: array
                required:
                - maxUnavailable
                type: object
              secret:
                description: >-
                  Has `clusterhub deliver` store all manifests in Secrets, and not only the
                  Secrets among them.
                type: boolean
              sources:
                description: >-
                  Where the manifests are, in the same namespace. `clusterhub deliver` fills this
                  in.
                items:
                  description: >-
                    A ConfigMap, or a Secret of type clusterhub.dev/manifests. Each of its keys
                    holds YAML or JSON.
                  properties:
                    kind:
                      description: ConfigMap or Secret.
                      enum:
                      - ConfigMap
                      - Secret
                      type: string
                    name:
                      description: The source's name.
                      maxLength: 253
                      minLength: 1
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                maxItems: 32
                minItems: 1
                type: array
              substitute:
                description: |-
                  Replaces ${cluster.name}, ${cluster.namespace}, ${labels.KEY} and ${annotations.KEY} inside
                  strings, with the values of each WorkloadCluster. Each may end in :-DEFAULT.
                type: boolean
              suspend:
                default: false
                description: Stops applying, repairing and pruning.
                type: boolean
              targetNamespace:
                description: The namespace of objects that name none. `default` by default.
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
            required:
            - clusterSelector
            - sources
            type: object
          status:
            default:
              observedGeneration: -1
            description: How far the manifests have come.
            nullable: true
            properties:
              clusters:
                description: The selected clusters, by progress.
                nullable: true
                properties:
                  applied:
                    default: 0
                    description: Those that have the current revision.
                    format: int64
                    type: integer
                  failed:
                    default: 0
                    description: Those with a failure or a conflict.
                    format: int64
                    type: integer
                  healthy:
                    default: 0
                    description: Those of the applied whose workloads are healthy.
                    format: int64
                    type: integer
                  offline:
                    default: 0
                    description: >-
                      Those of the waiting that are suspended or offline as expected, and were not
                      updated.
                    format: int64
                    type: integer
                  selected:
                    default: 0
                    description: Those that the selector matches.
                    format: int64
                    type: integer
                  unhealthy:
                    default: 0
                    description: Those of the applied with a workload that has failed.
                    format: int64
                    type: integer
                  waiting:
                    default: 0
                    description: Those that are unreachable, await their turn, or are still being written to.
                    format: int64
                    type: integer
                type: object
              conditions:
                default: []
                description: Ready, Reconciling and Stalled as kstatus reads them, Healthy, and Conflict.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              failures:
                default: []
                description: The first few clusters that failed.
                items:
                  description: Why one cluster failed.
                  properties:
                    cluster:
                      description: The WorkloadCluster's name.
                      type: string
                    message:
                      description: The object and the cause.
                      type: string
                  required:
                  - cluster
                  - message
                  type: object
                type: array
              held:
                description: Present while a change waits for a person.
                nullable: true
                properties:
                  confirmation:
                    default: ""
                    description: What allows it, in the set's annotation clusterhub.dev/confirmed.
                    type: string
                  effect:
                    default: ""
                    description: What it would do.
                    type: string
                type: object
              hub:
                description: The hub that writes this status. No other does until it is cleared.
                nullable: true
                type: string
              id:
                description: A copy of the annotation clusterhub.dev/id, from which the hub puts it back.
                nullable: true
                type: string
              observedGeneration:
                default: -1
                description: The generation that this status describes.
                format: int64
                type: integer
              revision:
                description: A digest of the manifests.
                nullable: true
                type: string
              revisions:
                description: The latest revisions, newest first.
                items:
                  description: >-
                    A revision that the hub keeps, to repair clusters that still have it and to go
                    back to it.
                  properties:
                    number:
                      description: Counts up. A revision that comes back gets a new number.
                      format: int64
                      type: integer
                    objects:
                      description: How many objects it has.
                      format: int64
                      type: integer
                    revision:
                      description: The digest of its manifests.
                      type: string
                    sources:
                      description: The hub's copy of its manifests.
                      items:
                        description: >-
                          A ConfigMap, or a Secret of type clusterhub.dev/manifests. Each of its keys
                          holds YAML or JSON.
                        properties:
                          kind:
                            description: ConfigMap or Secret.
                            enum:
                            - ConfigMap
                            - Secret
                            type: string
                          name:
                            description: The source's name.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - kind
                        - name
                        type: object
                      type: array
                    substitute:
                      default: false
                      description: As it was in the spec.
                      type: boolean
                    targetNamespace:
                      description: As it was in the spec.
                      nullable: true
                      type: string
                    time:
                      description: When it last became the set's revision.
                      format: date-time
                      nullable: true
                      type: string
                  required:
                  - number
                  - objects
                  - revision
                  - sources
                  type: object
                type: array
              skippedHooks:
                description: |-
                  The first few Helm hooks that are not applied, since they are for a delete, a rollback or a
                  test.
                items:
                  type: string
                nullable: true
                type: array
              waves:
                description: Absent unless the rollout has waves.
                nullable: true
                properties:
                  passed:
                    description: How many waves have proved the revision.
                    format: int64
                    type: integer
                  selectors:
                    description: A digest of the waves' selectors. If they change, the waves start again.
                    type: string
                  soakingSince:
                    description: Since when all clusters of the next wave have been healthy.
                    format: date-time
                    nullable: true
                    type: string
                required:
                - passed
                - selectors
                type: object
              withdrawal:
                description: Absent until the set has left a cluster under Delete.
                nullable: true
                properties:
                  confirmed:
                    description: The last confirmation that was used. It allows nothing more.
                    nullable: true
                    type: string
                  lastStart:
                    description: When the last of them started.
                    format: date-time
                    nullable: true
                    type: string
                  recent:
                    default: []
                    description: The withdrawals of the last hour that needed no confirmation.
                    items:
                      description: The withdrawals that were ordered within one minute.
                      properties:
                        clusters:
                          description: From how many clusters.
                          format: int64
                          type: integer
                        time:
                          description: Of the first.
                          format: date-time
                          type: string
                      required:
                      - clusters
                      - time
                      type: object
                    type: array
                  soakingSince:
                    description: Since when no cluster of that wave has had the set.
                    format: date-time
                    nullable: true
                    type: string
                  started:
                    default: []
                    description: Those from which the objects are being deleted now.
                    items:
                      type: string
                    type: array
                  waiting:
                    default: []
                    description: Those that await their wave, a slot or their return.
                    items:
                      type: string
                    type: array
                  wave:
                    description: The wave that started last, counted from 0.
                    format: int64
                    nullable: true
                    type: integer
                type: object
            type: object
        required:
        - spec
        title: ManifestSet
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    clusterctl.cluster.x-k8s.io: ""
    clusterctl.cluster.x-k8s.io/move: ""
  name: linkprofiles.clusterhub.dev
spec:
  group: clusterhub.dev
  names:
    kind: LinkProfile
    plural: linkprofiles
    singular: linkprofile
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.priority
      name: Priority
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Limits, health settings and offline windows for clusters of the same namespace.
        properties:
          spec:
            description: Settings and offline windows for the clusters on one kind of link.
            properties:
              clusterSelector:
                description: Selects WorkloadClusters of the same namespace; {} selects all.
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              expectedOffline:
                description: When the clusters may be unreachable without an alert.
                items:
                  description: A time of day, by the site's own clock, at which a cluster may be offline.
                  properties:
                    days:
                      description: The days on which it opens, such as Mon or Monday. By default every day.
                      items:
                        maxLength: 16
                        type: string
                      maxItems: 7
                      type: array
                    from:
                      description: When it opens, such as 22:00.
                      pattern: ^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$
                      type: string
                    timeZone:
                      description: |-
                        An IANA name, such as Europe/Berlin. By default UTC. A cluster's annotation
                        clusterhub.dev/time-zone overrides it.
                      maxLength: 64
                      nullable: true
                      type: string
                    to:
                      description: When it closes. A time that is not later than `from` is on the next day.
                      pattern: ^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$
                      type: string
                  required:
                  - from
                  - to
                  type: object
                maxItems: 32
                type: array
              health:
                description: Overrides the hub's health timings, where the cluster's own spec does not.
                nullable: true
                properties:
                  backoffMax:
                    description: The longest delay before a reconnect.
                    maxLength: 16
                    nullable: true
                    pattern: >-
                      ^(0+(\.0+)?(ms|s|m|h))*([0-9]*[1-9][0-9]*(\.[0-9]+)?|0+\.[0-9]*[1-9][0-9]*)(ms|s|m|h)([0-9]+(\.[0-9]+)?(ms|s|m|h))*$
                    type: string
                  failureThreshold:
                    description: Failures in a row that make the cluster Unreachable.
                    format: int32
                    maximum: 1000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  keepaliveInterval:
                    description: Silence after which the connection is pinged.
                    maxLength: 16
                    nullable: true
                    pattern: >-
                      ^(0+(\.0+)?(ms|s|m|h))*([0-9]*[1-9][0-9]*(\.[0-9]+)?|0+\.[0-9]*[1-9][0-9]*)(ms|s|m|h)([0-9]+(\.[0-9]+)?(ms|s|m|h))*$
                    type: string
                  keepaliveTimeout:
                    description: How long a ping waits for its answer.
                    maxLength: 16
                    nullable: true
                    pattern: >-
                      ^(0+(\.0+)?(ms|s|m|h))*([0-9]*[1-9][0-9]*(\.[0-9]+)?|0+\.[0-9]*[1-9][0-9]*)(ms|s|m|h)([0-9]+(\.[0-9]+)?(ms|s|m|h))*$
                    type: string
                  probeInterval:
                    description: Time between probes, such as 1m.
                    maxLength: 16
                    nullable: true
                    pattern: >-
                      ^(0+(\.0+)?(ms|s|m|h))*([0-9]*[1-9][0-9]*(\.[0-9]+)?|0+\.[0-9]*[1-9][0-9]*)(ms|s|m|h)([0-9]+(\.[0-9]+)?(ms|s|m|h))*$
                    type: string
                  probeTimeout:
                    description: How long a probe waits for its answer.
                    maxLength: 16
                    nullable: true
                    pattern: >-
                      ^(0+(\.0+)?(ms|s|m|h))*([0-9]*[1-9][0-9]*(\.[0-9]+)?|0+\.[0-9]*[1-9][0-9]*)(ms|s|m|h)([0-9]+(\.[0-9]+)?(ms|s|m|h))*$
                    type: string
                type: object
              limits:
                description: Overrides the hub's limits, where the cluster's own spec does not.
                nullable: true
                properties:
                  burst:
                    description: Requests allowed at once above qps.
                    format: int32
                    maximum: 100000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  concurrency:
                    description: Requests in flight.
                    format: int32
                    maximum: 1000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  connectTimeout:
                    description: DNS, TCP, proxy and TLS together, such as 20s.
                    maxLength: 16
                    nullable: true
                    pattern: >-
                      ^(0+(\.0+)?(ms|s|m|h))*([0-9]*[1-9][0-9]*(\.[0-9]+)?|0+\.[0-9]*[1-9][0-9]*)(ms|s|m|h)([0-9]+(\.[0-9]+)?(ms|s|m|h))*$
                    type: string
                  qps:
                    description: Requests a second.
                    format: double
                    nullable: true
                    type: number
                    x-kubernetes-validations:
                    - message: must be at least 0.01
                      rule: self >= 0.01
                  requestTimeout:
                    description: One request, body included.
                    maxLength: 16
                    nullable: true
                    pattern: >-
                      ^(0+(\.0+)?(ms|s|m|h))*([0-9]*[1-9][0-9]*(\.[0-9]+)?|0+\.[0-9]*[1-9][0-9]*)(ms|s|m|h)([0-9]+(\.[0-9]+)?(ms|s|m|h))*$
                    type: string
                type: object
              priority:
                default: 0
                description: |-
                  Of the profiles that select a cluster, only the highest applies. Ties go to the name that
                  sorts first.
                format: int32
                maximum: 2147483647.0
                minimum: -2147483648.0
                type: integer
            required:
            - clusterSelector
            type: object
        required:
        - spec
        title: LinkProfile
        type: object
    served: true
    storage: true
