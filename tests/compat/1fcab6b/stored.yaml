/registry/cluster.x-k8s.io/clusters/default/dark:
  apiVersion: cluster.x-k8s.io/v1beta2
  kind: Cluster
  metadata:
    annotations:
      clusterhub.dev/paused-by: clusterhub
    creationTimestamp: "2026-12-25T18:41:24Z"
    generation: 2
    labels:
      region: north
    managedFields:
    - apiVersion: cluster.x-k8s.io/v1beta2
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:labels":
            ".": {}
            "f:region": {}
        "f:spec":
          ".": {}
          "f:controlPlaneEndpoint":
            ".": {}
            "f:host": {}
            "f:port": {}
      manager: unknown
      operation: Update
      time: "2026-12-25T18:41:24Z"
    - apiVersion: cluster.x-k8s.io/v1beta2
      fieldsType: FieldsV1
      fieldsV1:
        "f:status":
          ".": {}
          "f:initialization":
            ".": {}
            "f:controlPlaneInitialized": {}
      manager: unknown
      operation: Update
      subresource: status
      time: "2026-12-25T18:41:24Z"
    - apiVersion: cluster.x-k8s.io/v1beta2
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:annotations":
            ".": {}
            "f:clusterhub.dev/paused-by": {}
        "f:spec":
          "f:paused": {}
      manager: clusterhub
      operation: Update
      time: "2026-12-25T18:41:25Z"
    name: dark
    namespace: default
    uid: f9f3e7ad-39b8-4b76-8c72-b7aa7bb9107d
  spec:
    controlPlaneEndpoint:
      host: control-plane.invalid
      port: 6443
    paused: true
  status:
    initialization:
      controlPlaneInitialized: true
/registry/cluster.x-k8s.io/clusters/default/live:
  apiVersion: cluster.x-k8s.io/v1beta2
  kind: Cluster
  metadata:
    creationTimestamp: "2026-12-25T18:41:24Z"
    generation: 1
    labels:
      writes: "yes"
    managedFields:
    - apiVersion: cluster.x-k8s.io/v1beta2
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:labels":
            ".": {}
            "f:writes": {}
        "f:spec":
          ".": {}
          "f:controlPlaneEndpoint":
            ".": {}
            "f:host": {}
            "f:port": {}
      manager: unknown
      operation: Update
      time: "2026-12-25T18:41:24Z"
    - apiVersion: cluster.x-k8s.io/v1beta2
      fieldsType: FieldsV1
      fieldsV1:
        "f:status":
          ".": {}
          "f:initialization":
            ".": {}
            "f:controlPlaneInitialized": {}
      manager: unknown
      operation: Update
      subresource: status
      time: "2026-12-25T18:41:24Z"
    name: live
    namespace: default
    uid: 3401f63d-47fa-4f92-8b7a-73252eef1416
  spec:
    controlPlaneEndpoint:
      host: control-plane.invalid
      port: 6443
  status:
    initialization:
      controlPlaneInitialized: true
/registry/cluster.x-k8s.io/clusters/default/overruled:
  apiVersion: cluster.x-k8s.io/v1beta2
  kind: Cluster
  metadata:
    annotations:
      clusterhub.dev/pause-overruled: clusterhub
    creationTimestamp: "2026-12-25T18:41:24Z"
    generation: 3
    labels:
      region: north
    managedFields:
    - apiVersion: cluster.x-k8s.io/v1beta2
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:labels":
            ".": {}
            "f:region": {}
        "f:spec":
          ".": {}
          "f:controlPlaneEndpoint":
            ".": {}
            "f:host": {}
            "f:port": {}
      manager: unknown
      operation: Update
      time: "2026-12-25T18:41:24Z"
    - apiVersion: cluster.x-k8s.io/v1beta2
      fieldsType: FieldsV1
      fieldsV1:
        "f:status":
          ".": {}
          "f:initialization":
            ".": {}
            "f:controlPlaneInitialized": {}
      manager: unknown
      operation: Update
      subresource: status
      time: "2026-12-25T18:41:24Z"
    - apiVersion: cluster.x-k8s.io/v1beta2
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:annotations":
            ".": {}
            "f:clusterhub.dev/pause-overruled": {}
      manager: clusterhub
      operation: Update
      time: "2026-12-25T18:41:25Z"
    name: overruled
    namespace: default
    uid: 4e6e8df7-d858-44a8-9dcb-5edccd458bb3
  spec:
    controlPlaneEndpoint:
      host: control-plane.invalid
      port: 6443
  status:
    initialization:
      controlPlaneInitialized: true
/registry/clusterhub.dev/manifestsets/default/base:
  apiVersion: clusterhub.dev/v1alpha1
  kind: ManifestSet
  metadata:
    creationTimestamp: "2026-12-25T18:41:24Z"
    finalizers:
    - clusterhub.dev/clusterhub
    generation: 1
    managedFields:
    - apiVersion: clusterhub.dev/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:spec":
          "f:clusterSelector":
            "f:matchLabels":
              "f:writes": {}
          "f:deletionPolicy": {}
          "f:orphanAfter": {}
          "f:rollout":
            "f:maxUnavailable": {}
          "f:sources": {}
      manager: testbed
      operation: Apply
      time: "2026-12-25T18:41:24Z"
    - apiVersion: clusterhub.dev/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:finalizers":
            ".": {}
            "v:\"clusterhub.dev/clusterhub\"": {}
      manager: clusterhub
      operation: Update
      time: "2026-12-25T18:41:24Z"
    - apiVersion: clusterhub.dev/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:status":
          "f:clusters":
            ".": {}
            "f:applied": {}
            "f:failed": {}
            "f:healthy": {}
            "f:selected": {}
            "f:waiting": {}
          "f:conditions":
            "k:{\"type\":\"Ready\"}":
              ".": {}
              "f:lastTransitionTime": {}
              "f:message": {}
              "f:observedGeneration": {}
              "f:reason": {}
              "f:status": {}
              "f:type": {}
          "f:hub": {}
          "f:observedGeneration": {}
          "f:revision": {}
      manager: clusterhub
      operation: Update
      subresource: status
      time: "2026-12-25T18:41:25Z"
    name: base
    namespace: default
    uid: a9f15721-b150-4693-ab3a-07ef57bdda5b
  spec:
    clusterSelector:
      matchLabels:
        writes: "yes"
    deletionPolicy: Delete
    orphanAfter: 1h30m
    prune: true
    rollout:
      maxUnavailable: 50%
    sources:
    - kind: ConfigMap
      name: base
    suspend: false
  status:
    clusters:
      applied: 1
      failed: 0
      healthy: 1
      selected: 1
      waiting: 0
    conditions:
    - lastTransitionTime: "2026-12-25T18:41:25Z"
      message: ""
      observedGeneration: 1
      reason: Applied
      status: "True"
      type: Ready
    failures: []
    hub: clusterhub
    observedGeneration: 1
    revision: 459ce39935a1
/registry/clusterhub.dev/workloadclusters/default/argo:
  apiVersion: clusterhub.dev/v1alpha1
  kind: WorkloadCluster
  metadata:
    annotations:
      clusterhub.dev/copied-labels: ""
      clusterhub.dev/discovered-from: clusterhub/argocd/argo
    creationTimestamp: "2026-12-25T18:41:24Z"
    generation: 1
    managedFields:
    - apiVersion: clusterhub.dev/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:annotations":
            ".": {}
            "f:clusterhub.dev/copied-labels": {}
            "f:clusterhub.dev/discovered-from": {}
        "f:spec":
          ".": {}
          "f:secretRef":
            ".": {}
            "f:format": {}
            "f:name": {}
          "f:suspend": {}
      manager: clusterhub
      operation: Update
      time: "2026-12-25T18:41:24Z"
    - apiVersion: clusterhub.dev/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:status":
          "f:conditions":
            "k:{\"type\":\"CredentialsValid\"}":
              ".": {}
              "f:lastTransitionTime": {}
              "f:message": {}
              "f:observedGeneration": {}
              "f:reason": {}
              "f:status": {}
              "f:type": {}
            "k:{\"type\":\"Ready\"}":
              ".": {}
              "f:lastTransitionTime": {}
              "f:message": {}
              "f:observedGeneration": {}
              "f:reason": {}
              "f:status": {}
              "f:type": {}
            "k:{\"type\":\"Reconciling\"}":
              ".": {}
              "f:lastTransitionTime": {}
              "f:message": {}
              "f:observedGeneration": {}
              "f:reason": {}
              "f:status": {}
              "f:type": {}
          "f:hub": {}
          "f:message": {}
          "f:observedGeneration": {}
          "f:reason": {}
          "f:replica": {}
          "f:server": {}
          "f:since": {}
          "f:state": {}
      manager: clusterhub
      operation: Update
      subresource: status
      time: "2026-12-25T18:41:24Z"
    name: argo
    namespace: default
    uid: 9fa595e1-edb4-426b-8eeb-c36744e2a6d1
  spec:
    secretRef:
      format: ArgoCD
      name: argo
    suspend: false
  status:
    conditions:
    - lastTransitionTime: "2026-12-25T18:41:24Z"
      message: "TCP: cannot connect to 127.0.0.1:16534: Connection refused (os error 111); check that the API server is running"
      observedGeneration: 1
      reason: ConnectionRefused
      status: "False"
      type: Ready
    - lastTransitionTime: "2026-12-25T18:41:24Z"
      message: "TCP: cannot connect to 127.0.0.1:16534: Connection refused (os error 111); check that the API server is running"
      observedGeneration: 1
      reason: ConnectionRefused
      status: "True"
      type: Reconciling
    - lastTransitionTime: "2026-12-25T18:41:24Z"
      message: ""
      observedGeneration: 1
      reason: Valid
      status: "True"
      type: CredentialsValid
    hub: clusterhub
    manifestSets: []
    message: "TCP: cannot connect to 127.0.0.1:16534: Connection refused (os error 111); check that the API server is running"
    observedGeneration: 1
    reason: ConnectionRefused
    replica: old
    server: https://127.0.0.1:16534
    since: "2026-12-25T18:41:24Z"
    state: Unreachable
/registry/clusterhub.dev/workloadclusters/default/dark:
  apiVersion: clusterhub.dev/v1alpha1
  kind: WorkloadCluster
  metadata:
    annotations:
      clusterhub.dev/copied-labels: region
      clusterhub.dev/discovered-from: clusterhub/capi/dark
      clusterhub.dev/origin-paused: "true"
      clusterhub.dev/origin-uid: f9f3e7ad-39b8-4b76-8c72-b7aa7bb9107d
    creationTimestamp: "2026-12-25T18:41:24Z"
    generation: 1
    labels:
      region: north
    managedFields:
    - apiVersion: clusterhub.dev/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:status":
          "f:conditions":
            "k:{\"type\":\"CredentialsValid\"}":
              ".": {}
              "f:lastTransitionTime": {}
              "f:message": {}
              "f:observedGeneration": {}
              "f:reason": {}
              "f:status": {}
              "f:type": {}
            "k:{\"type\":\"Ready\"}":
              ".": {}
              "f:lastTransitionTime": {}
              "f:message": {}
              "f:observedGeneration": {}
              "f:reason": {}
              "f:status": {}
              "f:type": {}
            "k:{\"type\":\"Reconciling\"}":
              ".": {}
              "f:lastTransitionTime": {}
              "f:message": {}
              "f:observedGeneration": {}
              "f:reason": {}
              "f:status": {}
              "f:type": {}
          "f:hub": {}
          "f:message": {}
          "f:observedGeneration": {}
          "f:reason": {}
          "f:replica": {}
          "f:server": {}
          "f:since": {}
          "f:state": {}
      manager: clusterhub
      operation: Update
      subresource: status
      time: "2026-12-25T18:41:24Z"
    - apiVersion: clusterhub.dev/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:annotations":
            ".": {}
            "f:clusterhub.dev/copied-labels": {}
            "f:clusterhub.dev/discovered-from": {}
            "f:clusterhub.dev/origin-paused": {}
            "f:clusterhub.dev/origin-uid": {}
          "f:labels":
            ".": {}
            "f:region": {}
        "f:spec":
          ".": {}
          "f:secretRef":
            ".": {}
            "f:name": {}
          "f:suspend": {}
      manager: clusterhub
      operation: Update
      time: "2026-12-25T18:41:25Z"
    name: dark
    namespace: default
    uid: 1a1a97ae-f146-45d3-b2a4-022700735503
  spec:
    secretRef:
      name: dark-kubeconfig
    suspend: false
  status:
    conditions:
    - lastTransitionTime: "2026-12-25T18:41:24Z"
      message: "TCP: cannot connect to 127.0.0.1:16534: Connection refused (os error 111); check that the API server is running"
      observedGeneration: 1
      reason: ConnectionRefused
      status: "False"
      type: Ready
    - lastTransitionTime: "2026-12-25T18:41:24Z"
      message: "TCP: cannot connect to 127.0.0.1:16534: Connection refused (os error 111); check that the API server is running"
      observedGeneration: 1
      reason: ConnectionRefused
      status: "True"
      type: Reconciling
    - lastTransitionTime: "2026-12-25T18:41:24Z"
      message: ""
      observedGeneration: 1
      reason: Valid
      status: "True"
      type: CredentialsValid
    hub: clusterhub
    manifestSets: []
    message: "TCP: cannot connect to 127.0.0.1:16534: Connection refused (os error 111); check that the API server is running"
    observedGeneration: 1
    reason: ConnectionRefused
    replica: old
    server: https://127.0.0.1:16534
    since: "2026-12-25T18:41:24Z"
    state: Unreachable
/registry/clusterhub.dev/workloadclusters/default/live:
  apiVersion: clusterhub.dev/v1alpha1
  kind: WorkloadCluster
  metadata:
    annotations:
      clusterhub.dev/copied-labels: writes
      clusterhub.dev/discovered-from: clusterhub/capi/live
      clusterhub.dev/origin-uid: 3401f63d-47fa-4f92-8b7a-73252eef1416
      rollout.clusterhub.dev/base: 459ce39935a1
    creationTimestamp: "2026-12-25T18:41:24Z"
    finalizers:
    - clusterhub.dev/clusterhub
    generation: 1
    labels:
      writes: "yes"
    managedFields:
    - apiVersion: clusterhub.dev/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:annotations":
            ".": {}
            "f:clusterhub.dev/copied-labels": {}
            "f:clusterhub.dev/discovered-from": {}
            "f:clusterhub.dev/origin-uid": {}
            "f:rollout.clusterhub.dev/base": {}
          "f:finalizers":
            ".": {}
            "v:\"clusterhub.dev/clusterhub\"": {}
          "f:labels":
            ".": {}
            "f:writes": {}
        "f:spec":
          ".": {}
          "f:secretRef":
            ".": {}
            "f:name": {}
          "f:suspend": {}
      manager: clusterhub
      operation: Update
      time: "2026-12-25T18:41:25Z"
    - apiVersion: clusterhub.dev/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:status":
          "f:conditions":
            "k:{\"type\":\"CredentialsValid\"}":
              ".": {}
              "f:lastTransitionTime": {}
              "f:message": {}
              "f:observedGeneration": {}
              "f:reason": {}
              "f:status": {}
              "f:type": {}
            "k:{\"type\":\"HostEndpointsReady\"}":
              ".": {}
              "f:lastTransitionTime": {}
              "f:message": {}
              "f:observedGeneration": {}
              "f:reason": {}
              "f:status": {}
              "f:type": {}
            "k:{\"type\":\"LoadBalancersReady\"}":
              ".": {}
              "f:lastTransitionTime": {}
              "f:message": {}
              "f:observedGeneration": {}
              "f:reason": {}
              "f:status": {}
              "f:type": {}
            "k:{\"type\":\"Ready\"}":
              ".": {}
              "f:lastTransitionTime": {}
              "f:message": {}
              "f:observedGeneration": {}
              "f:reason": {}
              "f:status": {}
              "f:type": {}
            "k:{\"type\":\"SriovReady\"}":
              ".": {}
              "f:lastTransitionTime": {}
              "f:message": {}
              "f:observedGeneration": {}
              "f:reason": {}
              "f:status": {}
              "f:type": {}
          "f:hub": {}
          "f:kubernetesVersion": {}
          "f:manifestSets": {}
          "f:message": {}
          "f:nodes":
            ".": {}
            "f:ready": {}
            "f:total": {}
          "f:observedGeneration": {}
          "f:reason": {}
          "f:replica": {}
          "f:server": {}
          "f:since": {}
          "f:state": {}
      manager: clusterhub
      operation: Update
      subresource: status
      time: "2026-12-25T18:41:25Z"
    name: live
    namespace: default
    uid: 5c904b28-4aa6-4b58-8623-2ee0c335e004
  spec:
    secretRef:
      name: live-kubeconfig
    suspend: false
  status:
    conditions:
    - lastTransitionTime: "2026-12-25T18:41:24Z"
      message: the API server is ready
      observedGeneration: 1
      reason: Ready
      status: "True"
      type: Ready
    - lastTransitionTime: "2026-12-25T18:41:24Z"
      message: "sriovnetworknodestates.sriovnetwork.openshift.io: the server does not have this kind; install its CRD"
      observedGeneration: 1
      reason: CrdNotFound
      status: "False"
      type: SriovReady
    - lastTransitionTime: "2026-12-25T18:41:24Z"
      message: ""
      observedGeneration: 1
      reason: Reconciled
      status: "True"
      type: HostEndpointsReady
    - lastTransitionTime: "2026-12-25T18:41:24Z"
      message: ""
      observedGeneration: 1
      reason: Reconciled
      status: "True"
      type: LoadBalancersReady
    - lastTransitionTime: "2026-12-25T18:41:24Z"
      message: ""
      observedGeneration: 1
      reason: Valid
      status: "True"
      type: CredentialsValid
    hub: clusterhub
    kubernetesVersion: v1.34.3
    manifestSets:
    - message: ""
      name: base
      revision: 459ce39935a1
      state: Applied
    message: the API server is ready
    nodes:
      ready: 1
      total: 1
    observedGeneration: 1
    reason: Ready
    replica: old
    server: https://127.0.0.1:18201
    since: "2026-12-25T18:41:24Z"
    state: Healthy
/registry/clusterhub.dev/workloadclusters/default/overruled:
  apiVersion: clusterhub.dev/v1alpha1
  kind: WorkloadCluster
  metadata:
    annotations:
      clusterhub.dev/copied-labels: region
      clusterhub.dev/discovered-from: clusterhub/capi/overruled
      clusterhub.dev/origin-uid: 4e6e8df7-d858-44a8-9dcb-5edccd458bb3
    creationTimestamp: "2026-12-25T18:41:24Z"
    generation: 1
    labels:
      region: north
    managedFields:
    - apiVersion: clusterhub.dev/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:status":
          "f:conditions":
            "k:{\"type\":\"CredentialsValid\"}":
              ".": {}
              "f:lastTransitionTime": {}
              "f:message": {}
              "f:observedGeneration": {}
              "f:reason": {}
              "f:status": {}
              "f:type": {}
            "k:{\"type\":\"Ready\"}":
              ".": {}
              "f:lastTransitionTime": {}
              "f:message": {}
              "f:observedGeneration": {}
              "f:reason": {}
              "f:status": {}
              "f:type": {}
            "k:{\"type\":\"Reconciling\"}":
              ".": {}
              "f:lastTransitionTime": {}
              "f:message": {}
              "f:observedGeneration": {}
              "f:reason": {}
              "f:status": {}
              "f:type": {}
          "f:hub": {}
          "f:message": {}
          "f:observedGeneration": {}
          "f:reason": {}
          "f:replica": {}
          "f:server": {}
          "f:since": {}
          "f:state": {}
      manager: clusterhub
      operation: Update
      subresource: status
      time: "2026-12-25T18:41:24Z"
    - apiVersion: clusterhub.dev/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:annotations":
            ".": {}
            "f:clusterhub.dev/copied-labels": {}
            "f:clusterhub.dev/discovered-from": {}
            "f:clusterhub.dev/origin-uid": {}
          "f:labels":
            ".": {}
            "f:region": {}
        "f:spec":
          ".": {}
          "f:secretRef":
            ".": {}
            "f:name": {}
          "f:suspend": {}
      manager: clusterhub
      operation: Update
      time: "2026-12-25T18:41:25Z"
    name: overruled
    namespace: default
    uid: 6ac64b59-41d4-48cc-b4d9-bc7969b90f65
  spec:
    secretRef:
      name: overruled-kubeconfig
    suspend: false
  status:
    conditions:
    - lastTransitionTime: "2026-12-25T18:41:24Z"
      message: "TCP: cannot connect to 127.0.0.1:16534: Connection refused (os error 111); check that the API server is running"
      observedGeneration: 1
      reason: ConnectionRefused
      status: "False"
      type: Ready
    - lastTransitionTime: "2026-12-25T18:41:24Z"
      message: "TCP: cannot connect to 127.0.0.1:16534: Connection refused (os error 111); check that the API server is running"
      observedGeneration: 1
      reason: ConnectionRefused
      status: "True"
      type: Reconciling
    - lastTransitionTime: "2026-12-25T18:41:24Z"
      message: ""
      observedGeneration: 1
      reason: Valid
      status: "True"
      type: CredentialsValid
    hub: clusterhub
    manifestSets: []
    message: "TCP: cannot connect to 127.0.0.1:16534: Connection refused (os error 111); check that the API server is running"
    observedGeneration: 1
    reason: ConnectionRefused
    replica: old
    server: https://127.0.0.1:16534
    since: "2026-12-25T18:41:24Z"
    state: Unreachable
/registry/clusterhub.dev/workloadclusters/default/tuned:
  apiVersion: clusterhub.dev/v1alpha1
  kind: WorkloadCluster
  metadata:
    creationTimestamp: "2026-12-25T18:41:24Z"
    generation: 2
    managedFields:
    - apiVersion: clusterhub.dev/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:status":
          "f:conditions":
            "k:{\"type\":\"CredentialsValid\"}":
              ".": {}
              "f:lastTransitionTime": {}
              "f:message": {}
              "f:observedGeneration": {}
              "f:reason": {}
              "f:status": {}
              "f:type": {}
            "k:{\"type\":\"Ready\"}":
              ".": {}
              "f:lastTransitionTime": {}
              "f:message": {}
              "f:observedGeneration": {}
              "f:reason": {}
              "f:status": {}
              "f:type": {}
          "f:hub": {}
          "f:message": {}
          "f:observedGeneration": {}
          "f:reason": {}
          "f:replica": {}
          "f:server": {}
          "f:since": {}
          "f:state": {}
      manager: clusterhub
      operation: Update
      subresource: status
      time: "2026-12-25T18:41:24Z"
    - apiVersion: clusterhub.dev/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:spec":
          ".": {}
          "f:health":
            ".": {}
            "f:backoffMax": {}
            "f:failureThreshold": {}
            "f:probeInterval": {}
            "f:probeTimeout": {}
          "f:limits":
            ".": {}
            "f:burst": {}
            "f:concurrency": {}
            "f:connectTimeout": {}
            "f:qps": {}
            "f:requestTimeout": {}
          "f:secretRef":
            ".": {}
            "f:name": {}
          "f:suspend": {}
      manager: unknown
      operation: Update
      time: "2026-12-25T18:41:24Z"
    name: tuned
    namespace: default
    uid: 0d68b0c5-0f2f-4ddd-a8f5-7e39ba1e1f7f
  spec:
    health:
      backoffMax: 10m
      failureThreshold: 3
      probeInterval: 1h
      probeTimeout: 1500ms
    limits:
      burst: 3
      concurrency: 2
      connectTimeout: 1m30s
      qps: 0.5
      requestTimeout: 2.5m
    secretRef:
      name: tuned
    suspend: true
  status:
    conditions:
    - lastTransitionTime: "2026-12-25T18:41:24Z"
      message: paused on request
      observedGeneration: 2
      reason: Suspended
      status: "False"
      type: Ready
    - lastTransitionTime: "2026-12-25T18:41:24Z"
      message: ""
      observedGeneration: 2
      reason: Valid
      status: "True"
      type: CredentialsValid
    hub: clusterhub
    manifestSets: []
    message: paused on request
    observedGeneration: 2
    reason: Suspended
    replica: old
    server: https://127.0.0.1:16534
    since: "2026-12-25T18:41:24Z"
    state: Suspended
/registry/configmaps/default/base:
  apiVersion: v1
  data:
    all.yaml: |
      ---
      apiVersion: v1
      kind: ConfigMap
      metadata: {name: kept}
      data: {value: "1"}
      ---
      apiVersion: v1
      kind: ConfigMap
      metadata: {name: leaves}
      data: {value: "1"}
      ---
      {"apiVersion":"apps/v1","kind":"Deployment","metadata":{"name":"web"},"spec":{"replicas":1,"selector":{"matchLabels":{"app":"web"}},"template":{"metadata":{"labels":{"app":"web"}},"spec":{"containers":[{"image":"web:1","name":"web"}]}}}}
  kind: ConfigMap
  metadata:
    creationTimestamp: "2026-12-25T18:41:24Z"
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        "f:data":
          "f:all.yaml": {}
      manager: testbed
      operation: Apply
      time: "2026-12-25T18:41:24Z"
    name: base
    namespace: default
    uid: b5feca77-2ac9-468f-a7d6-ea1f32caa06d
/registry/configmaps/default/kept:
  apiVersion: v1
  data:
    value: "1"
  kind: ConfigMap
  metadata:
    annotations:
      clusterhub.dev/owner: clusterhub/default/live/base
    creationTimestamp: "2026-12-25T18:41:25Z"
    labels:
      clusterhub.dev/hub: clusterhub
      clusterhub.dev/set: base
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        "f:data":
          "f:value": {}
        "f:metadata":
          "f:annotations":
            "f:clusterhub.dev/owner": {}
          "f:labels":
            "f:clusterhub.dev/hub": {}
            "f:clusterhub.dev/set": {}
      manager: clusterhub-base
      operation: Apply
      time: "2026-12-25T18:41:25Z"
    name: kept
    namespace: default
    uid: 8f48ed80-9c51-40b9-9166-86bf81617a9b
/registry/configmaps/default/leaves:
  apiVersion: v1
  data:
    value: "1"
  kind: ConfigMap
  metadata:
    annotations:
      clusterhub.dev/owner: clusterhub/default/live/base
    creationTimestamp: "2026-12-25T18:41:25Z"
    labels:
      clusterhub.dev/hub: clusterhub
      clusterhub.dev/set: base
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        "f:data":
          "f:value": {}
        "f:metadata":
          "f:annotations":
            "f:clusterhub.dev/owner": {}
          "f:labels":
            "f:clusterhub.dev/hub": {}
            "f:clusterhub.dev/set": {}
      manager: clusterhub-base
      operation: Apply
      time: "2026-12-25T18:41:25Z"
    name: leaves
    namespace: default
    uid: 8c76211a-299f-4077-bcc6-6965bb90ea0c
/registry/configmaps/kube-system/clusterhub-base-21c575d55db9efc8:
  apiVersion: v1
  data:
    inventory.json: "{\"objects\":[{\"apiVersion\":\"v1\",\"digest\":\"69168a6b1463f178\",\"fields\":\"027a5953328fd0e5\",\"group\":\"\",\"kind\":\"ConfigMap\",\"name\":\"kept\",\"namespace\":\"default\",\"uid\":\"8f48ed80-9c51-40b9-9166-86bf81617a9b\"},{\"apiVersion\":\"v1\",\"digest\":\"3f2fef4a5cc69eaa\",\"fields\":\"027a5953328fd0e5\",\"group\":\"\",\"kind\":\"ConfigMap\",\"name\":\"leaves\",\"namespace\":\"default\",\"uid\":\"8c76211a-299f-4077-bcc6-6965bb90ea0c\"},{\"apiVersion\":\"apps/v1\",\"digest\":\"b15f5ede4e3210c0\",\"fields\":\"f964672ddcc37b6b\",\"group\":\"apps\",\"kind\":\"Deployment\",\"name\":\"web\",\"namespace\":\"default\",\"uid\":\"0d8caadb-ff96-4f85-9130-631b206fe53e\"}],\"revision\":\"459ce39935a1\",\"version\":1}"
  kind: ConfigMap
  metadata:
    annotations:
      clusterhub.dev/owner: clusterhub/default/live/base
    creationTimestamp: "2026-12-25T18:41:25Z"
    labels:
      clusterhub.dev/hub: clusterhub
      clusterhub.dev/inventory: "true"
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        "f:data":
          ".": {}
          "f:inventory.json": {}
        "f:metadata":
          "f:annotations":
            ".": {}
            "f:clusterhub.dev/owner": {}
          "f:labels":
            ".": {}
            "f:clusterhub.dev/hub": {}
            "f:clusterhub.dev/inventory": {}
      manager: clusterhub
      operation: Update
      time: "2026-12-25T18:41:25Z"
    name: clusterhub-base-21c575d55db9efc8
    namespace: kube-system
    uid: 1b54d103-9e8c-422b-9c9c-44a015ab56b4
/registry/deployments/default/web:
  apiVersion: apps/v1
  kind: Deployment
  metadata:
    annotations:
      clusterhub.dev/owner: clusterhub/default/live/base
    creationTimestamp: "2026-12-25T18:41:25Z"
    generation: 1
    labels:
      clusterhub.dev/hub: clusterhub
      clusterhub.dev/set: base
    managedFields:
    - apiVersion: apps/v1
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:annotations":
            "f:clusterhub.dev/owner": {}
          "f:labels":
            "f:clusterhub.dev/hub": {}
            "f:clusterhub.dev/set": {}
        "f:spec":
          "f:replicas": {}
          "f:selector": {}
          "f:template":
            "f:metadata":
              "f:labels":
                "f:app": {}
            "f:spec":
              "f:containers":
                "k:{\"name\":\"web\"}":
                  ".": {}
                  "f:image": {}
                  "f:name": {}
      manager: clusterhub-base
      operation: Apply
      time: "2026-12-25T18:41:25Z"
    - apiVersion: apps/v1
      fieldsType: FieldsV1
      fieldsV1:
        "f:status":
          "f:availableReplicas": {}
          "f:observedGeneration": {}
          "f:readyReplicas": {}
          "f:replicas": {}
          "f:updatedReplicas": {}
      manager: unknown
      operation: Update
      subresource: status
      time: "2026-12-25T18:41:25Z"
    name: web
    namespace: default
    uid: 0d8caadb-ff96-4f85-9130-631b206fe53e
  spec:
    progressDeadlineSeconds: 600
    replicas: 1
    revisionHistoryLimit: 10
    selector:
      matchLabels:
        app: web
    strategy:
      rollingUpdate:
        maxSurge: 25%
        maxUnavailable: 25%
      type: RollingUpdate
    template:
      metadata:
        labels:
          app: web
      spec:
        containers:
        - image: web:1
          imagePullPolicy: IfNotPresent
          name: web
          resources: {}
          terminationMessagePath: /dev/termination-log
          terminationMessagePolicy: File
        dnsPolicy: ClusterFirst
        restartPolicy: Always
        schedulerName: default-scheduler
        securityContext: {}
        terminationGracePeriodSeconds: 30
  status:
    availableReplicas: 1
    observedGeneration: 1
    readyReplicas: 1
    replicas: 1
    updatedReplicas: 1
/registry/endpointslices/default/lb-live-web-8fd68604478d256f-ipv4-0:
  addressType: IPv4
  apiVersion: discovery.k8s.io/v1
  endpoints:
  - addresses:
    - "198.18.0.1"
    conditions:
      ready: true
  kind: EndpointSlice
  metadata:
    annotations:
      clusterhub.dev/owner: clusterhub/default/live
      clusterhub.dev/service: default/web
    creationTimestamp: "2026-12-25T18:41:24Z"
    generation: 1
    labels:
      clusterhub.dev/cluster: live
      clusterhub.dev/hub: clusterhub
      endpointslice.kubernetes.io/managed-by: clusterhub.dev
      kubernetes.io/service-name: lb-live-web-8fd68604478d256f
    managedFields:
    - apiVersion: discovery.k8s.io/v1
      fieldsType: FieldsV1
      fieldsV1:
        "f:addressType": {}
        "f:endpoints": {}
        "f:metadata":
          "f:annotations":
            ".": {}
            "f:clusterhub.dev/owner": {}
            "f:clusterhub.dev/service": {}
          "f:labels":
            ".": {}
            "f:clusterhub.dev/cluster": {}
            "f:clusterhub.dev/hub": {}
            "f:endpointslice.kubernetes.io/managed-by": {}
            "f:kubernetes.io/service-name": {}
        "f:ports": {}
      manager: clusterhub
      operation: Update
      time: "2026-12-25T18:41:24Z"
    name: lb-live-web-8fd68604478d256f-ipv4-0
    namespace: default
    uid: f400471f-9fcf-4f4c-8095-bc489b9201a5
  ports:
  - name: http
    port: 31465
    protocol: TCP
/registry/leases/default/clusterhub-old-49533062:
  apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    annotations:
      clusterhub.dev/certificate-sha256: ""
      clusterhub.dev/replicas: clusterhub-old-49533062
      clusterhub.dev/url: http://127.0.0.1:40471
    creationTimestamp: "2026-12-25T18:41:22Z"
    labels:
      clusterhub.dev/hub: clusterhub
    managedFields:
    - apiVersion: coordination.k8s.io/v1
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:annotations":
            ".": {}
            "f:clusterhub.dev/certificate-sha256": {}
            "f:clusterhub.dev/replicas": {}
            "f:clusterhub.dev/url": {}
          "f:labels":
            ".": {}
            "f:clusterhub.dev/hub": {}
        "f:spec":
          "f:holderIdentity": {}
          "f:leaseDurationSeconds": {}
          "f:renewTime": {}
      manager: clusterhub
      operation: Update
      time: "2026-12-25T18:41:29Z"
    name: clusterhub-old-49533062
    namespace: default
    uid: b72127bc-20c1-46a6-9294-c9e190b135e7
  spec:
    holderIdentity: old
    leaseDurationSeconds: 5
    renewTime: "2026-12-25T18:41:29.362049Z"
/registry/multicluster.x-k8s.io/clusterprofiles/default/argo:
  apiVersion: multicluster.x-k8s.io/v1alpha1
  kind: ClusterProfile
  metadata:
    annotations:
      clusterhub.dev/owner: clusterhub/default/argo
    creationTimestamp: "2026-12-25T18:41:24Z"
    generation: 1
    labels:
      clusterhub.dev/hub: clusterhub
      x-k8s.io/cluster-manager: clusterhub
    managedFields:
    - apiVersion: multicluster.x-k8s.io/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:annotations":
            ".": {}
            "f:clusterhub.dev/owner": {}
          "f:labels":
            ".": {}
            "f:clusterhub.dev/hub": {}
            "f:x-k8s.io/cluster-manager": {}
        "f:spec":
          ".": {}
          "f:clusterManager":
            ".": {}
            "f:name": {}
          "f:displayName": {}
      manager: clusterhub
      operation: Update
      time: "2026-12-25T18:41:24Z"
    - apiVersion: multicluster.x-k8s.io/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:status":
          ".": {}
          "f:conditions": {}
      manager: clusterhub
      operation: Update
      subresource: status
      time: "2026-12-25T18:41:24Z"
    name: argo
    namespace: default
    uid: 6f725d15-f564-4844-b7e9-711794199ef8
  spec:
    clusterManager:
      name: clusterhub
    displayName: argo
  status:
    conditions:
    - lastTransitionTime: "2026-12-25T18:41:24Z"
      message: "TCP: cannot connect to 127.0.0.1:16534: Connection refused (os error 111); check that the API server is running"
      observedGeneration: 1
      reason: ConnectionRefused
      status: "False"
      type: ControlPlaneHealthy
/registry/multicluster.x-k8s.io/clusterprofiles/default/dark:
  apiVersion: multicluster.x-k8s.io/v1alpha1
  kind: ClusterProfile
  metadata:
    annotations:
      clusterhub.dev/owner: clusterhub/default/dark
    creationTimestamp: "2026-12-25T18:41:24Z"
    generation: 1
    labels:
      clusterhub.dev/hub: clusterhub
      x-k8s.io/cluster-manager: clusterhub
    managedFields:
    - apiVersion: multicluster.x-k8s.io/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:annotations":
            ".": {}
            "f:clusterhub.dev/owner": {}
          "f:labels":
            ".": {}
            "f:clusterhub.dev/hub": {}
            "f:x-k8s.io/cluster-manager": {}
        "f:spec":
          ".": {}
          "f:clusterManager":
            ".": {}
            "f:name": {}
          "f:displayName": {}
      manager: clusterhub
      operation: Update
      time: "2026-12-25T18:41:24Z"
    - apiVersion: multicluster.x-k8s.io/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:status":
          ".": {}
          "f:conditions": {}
      manager: clusterhub
      operation: Update
      subresource: status
      time: "2026-12-25T18:41:24Z"
    name: dark
    namespace: default
    uid: 4143e479-b7c6-4c32-9d26-2c4a01ec7ba2
  spec:
    clusterManager:
      name: clusterhub
    displayName: dark
  status:
    conditions:
    - lastTransitionTime: "2026-12-25T18:41:24Z"
      message: "TCP: cannot connect to 127.0.0.1:16534: Connection refused (os error 111); check that the API server is running"
      observedGeneration: 1
      reason: ConnectionRefused
      status: "False"
      type: ControlPlaneHealthy
/registry/multicluster.x-k8s.io/clusterprofiles/default/live:
  apiVersion: multicluster.x-k8s.io/v1alpha1
  kind: ClusterProfile
  metadata:
    annotations:
      clusterhub.dev/owner: clusterhub/default/live
    creationTimestamp: "2026-12-25T18:41:24Z"
    generation: 1
    labels:
      clusterhub.dev/hub: clusterhub
      x-k8s.io/cluster-manager: clusterhub
    managedFields:
    - apiVersion: multicluster.x-k8s.io/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:annotations":
            ".": {}
            "f:clusterhub.dev/owner": {}
          "f:labels":
            ".": {}
            "f:clusterhub.dev/hub": {}
            "f:x-k8s.io/cluster-manager": {}
        "f:spec":
          ".": {}
          "f:clusterManager":
            ".": {}
            "f:name": {}
          "f:displayName": {}
      manager: clusterhub
      operation: Update
      time: "2026-12-25T18:41:24Z"
    - apiVersion: multicluster.x-k8s.io/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:status":
          ".": {}
          "f:conditions": {}
          "f:version":
            ".": {}
            "f:kubernetes": {}
      manager: clusterhub
      operation: Update
      subresource: status
      time: "2026-12-25T18:41:24Z"
    name: live
    namespace: default
    uid: 62e787ae-41a0-4a8a-ba6b-55eaec6f010e
  spec:
    clusterManager:
      name: clusterhub
    displayName: live
  status:
    conditions:
    - lastTransitionTime: "2026-12-25T18:41:24Z"
      message: the API server is ready
      observedGeneration: 1
      reason: Ready
      status: "True"
      type: ControlPlaneHealthy
    version:
      kubernetes: "1.34.3"
/registry/multicluster.x-k8s.io/clusterprofiles/default/overruled:
  apiVersion: multicluster.x-k8s.io/v1alpha1
  kind: ClusterProfile
  metadata:
    annotations:
      clusterhub.dev/owner: clusterhub/default/overruled
    creationTimestamp: "2026-12-25T18:41:24Z"
    generation: 1
    labels:
      clusterhub.dev/hub: clusterhub
      x-k8s.io/cluster-manager: clusterhub
    managedFields:
    - apiVersion: multicluster.x-k8s.io/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:annotations":
            ".": {}
            "f:clusterhub.dev/owner": {}
          "f:labels":
            ".": {}
            "f:clusterhub.dev/hub": {}
            "f:x-k8s.io/cluster-manager": {}
        "f:spec":
          ".": {}
          "f:clusterManager":
            ".": {}
            "f:name": {}
          "f:displayName": {}
      manager: clusterhub
      operation: Update
      time: "2026-12-25T18:41:24Z"
    - apiVersion: multicluster.x-k8s.io/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:status":
          ".": {}
          "f:conditions": {}
      manager: clusterhub
      operation: Update
      subresource: status
      time: "2026-12-25T18:41:24Z"
    name: overruled
    namespace: default
    uid: 890b93a1-4121-4a26-be48-8c8f54896017
  spec:
    clusterManager:
      name: clusterhub
    displayName: overruled
  status:
    conditions:
    - lastTransitionTime: "2026-12-25T18:41:24Z"
      message: "TCP: cannot connect to 127.0.0.1:16534: Connection refused (os error 111); check that the API server is running"
      observedGeneration: 1
      reason: ConnectionRefused
      status: "False"
      type: ControlPlaneHealthy
/registry/multicluster.x-k8s.io/clusterprofiles/default/tuned:
  apiVersion: multicluster.x-k8s.io/v1alpha1
  kind: ClusterProfile
  metadata:
    annotations:
      clusterhub.dev/owner: clusterhub/default/tuned
    creationTimestamp: "2026-12-25T18:41:24Z"
    generation: 1
    labels:
      clusterhub.dev/hub: clusterhub
      x-k8s.io/cluster-manager: clusterhub
    managedFields:
    - apiVersion: multicluster.x-k8s.io/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:annotations":
            ".": {}
            "f:clusterhub.dev/owner": {}
          "f:labels":
            ".": {}
            "f:clusterhub.dev/hub": {}
            "f:x-k8s.io/cluster-manager": {}
        "f:spec":
          ".": {}
          "f:clusterManager":
            ".": {}
            "f:name": {}
          "f:displayName": {}
      manager: clusterhub
      operation: Update
      time: "2026-12-25T18:41:24Z"
    - apiVersion: multicluster.x-k8s.io/v1alpha1
      fieldsType: FieldsV1
      fieldsV1:
        "f:status":
          ".": {}
          "f:conditions": {}
      manager: clusterhub
      operation: Update
      subresource: status
      time: "2026-12-25T18:41:24Z"
    name: tuned
    namespace: default
    uid: 8c9619a1-c73d-416d-b80b-3fe918119603
  spec:
    clusterManager:
      name: clusterhub
    displayName: tuned
  status:
    conditions:
    - lastTransitionTime: "2026-12-25T18:41:24Z"
      message: paused on request
      observedGeneration: 1
      reason: Suspended
      status: Unknown
      type: ControlPlaneHealthy
/registry/projectcalico.org/hostendpoints/node-0-auto-hep:
  apiVersion: projectcalico.org/v3
  kind: HostEndpoint
  metadata:
    annotations:
      clusterhub.dev/owner: clusterhub/default/live
    creationTimestamp: "2026-12-25T18:41:24Z"
    generation: 1
    labels:
      clusterhub.dev/hub: clusterhub
      kubernetes.io/arch: amd64
      kubernetes.io/hostname: node-0
      kubernetes.io/os: linux
    managedFields:
    - apiVersion: projectcalico.org/v3
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:annotations":
            ".": {}
            "f:clusterhub.dev/owner": {}
          "f:labels":
            ".": {}
            "f:clusterhub.dev/hub": {}
            "f:kubernetes.io/arch": {}
            "f:kubernetes.io/hostname": {}
            "f:kubernetes.io/os": {}
        "f:spec":
          ".": {}
          "f:expectedIPs": {}
          "f:interfaceName": {}
          "f:node": {}
          "f:profiles": {}
      manager: clusterhub
      operation: Update
      time: "2026-12-25T18:41:24Z"
    name: node-0-auto-hep
    uid: f524a886-7cf4-4a42-bb06-ac8351a3dcec
  spec:
    expectedIPs:
    - "198.18.0.1"
    interfaceName: "*"
    node: node-0
    profiles:
    - projectcalico-default-allow
/registry/secrets/default/argo:
  apiVersion: v1
  kind: Secret
  metadata:
    annotations:
      argocd.argoproj.io/skip-reconcile: "true"
      clusterhub.dev/paused-by: clusterhub
    creationTimestamp: "2026-12-25T18:41:22Z"
    labels:
      argocd.argoproj.io/secret-type: cluster
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        "f:stringData":
          "f:config": {}
          "f:server": {}
      manager: testbed
      operation: Apply
      time: "2026-12-25T18:41:22Z"
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:labels":
            ".": {}
            "f:argocd.argoproj.io/secret-type": {}
      manager: unknown
      operation: Update
      time: "2026-12-25T18:41:24Z"
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:annotations":
            ".": {}
            "f:argocd.argoproj.io/skip-reconcile": {}
            "f:clusterhub.dev/paused-by": {}
      manager: clusterhub
      operation: Update
      time: "2026-12-25T18:41:25Z"
    name: argo
    namespace: default
    uid: d9561a22-1fe2-4e50-a268-ac33c3504ba4
  type: Opaque
/registry/services/specs/default/lb-live-web-8fd68604478d256f:
  apiVersion: v1
  kind: Service
  metadata:
    annotations:
      clusterhub.dev/copied-annotations: lb.example/size
      clusterhub.dev/owner: clusterhub/default/live
      clusterhub.dev/service: default/web
      lb.example/size: small
    creationTimestamp: "2026-12-25T18:41:24Z"
    labels:
      clusterhub.dev/cluster: live
      clusterhub.dev/hub: clusterhub
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:annotations":
            ".": {}
            "f:clusterhub.dev/copied-annotations": {}
            "f:clusterhub.dev/owner": {}
            "f:clusterhub.dev/service": {}
            "f:lb.example/size": {}
          "f:labels":
            ".": {}
            "f:clusterhub.dev/cluster": {}
            "f:clusterhub.dev/hub": {}
        "f:spec":
          "f:allocateLoadBalancerNodePorts": {}
          "f:externalTrafficPolicy": {}
          "f:internalTrafficPolicy": {}
          "f:ipFamilies": {}
          "f:ipFamilyPolicy": {}
          "f:ports":
            ".": {}
            "k:{\"port\":80,\"protocol\":\"TCP\"}":
              ".": {}
              "f:name": {}
              "f:port": {}
              "f:protocol": {}
              "f:targetPort": {}
          "f:sessionAffinity": {}
          "f:type": {}
      manager: clusterhub
      operation: Update
      time: "2026-12-25T18:41:24Z"
    name: lb-live-web-8fd68604478d256f
    namespace: default
    uid: a029a992-8db5-492e-9527-6f229c61b114
  spec:
    allocateLoadBalancerNodePorts: true
    clusterIP: "10.96.58.19"
    clusterIPs:
    - "10.96.58.19"
    externalTrafficPolicy: Cluster
    internalTrafficPolicy: Cluster
    ipFamilies:
    - IPv4
    ipFamilyPolicy: SingleStack
    ports:
    - name: http
      nodePort: 30796
      port: 80
      protocol: TCP
      targetPort: 31465
    sessionAffinity: None
    type: LoadBalancer
  status:
    loadBalancer: {}
/registry/services/specs/default/web:
  apiVersion: v1
  kind: Service
  metadata:
    annotations:
      clusterhub.dev/owner: clusterhub/default/live
      lb.example/size: small
    creationTimestamp: "2026-12-25T18:41:24Z"
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:annotations":
            "f:clusterhub.dev/owner": {}
      manager: clusterhub
      operation: Update
      subresource: status
      time: "2026-12-25T18:41:24Z"
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        "f:metadata":
          "f:annotations":
            ".": {}
            "f:lb.example/size": {}
        "f:spec":
          "f:allocateLoadBalancerNodePorts": {}
          "f:externalTrafficPolicy": {}
          "f:internalTrafficPolicy": {}
          "f:loadBalancerClass": {}
          "f:ports":
            ".": {}
            "k:{\"port\":80,\"protocol\":\"TCP\"}":
              ".": {}
              "f:name": {}
              "f:port": {}
              "f:protocol": {}
              "f:targetPort": {}
          "f:sessionAffinity": {}
          "f:type": {}
      manager: unknown
      operation: Update
      time: "2026-12-25T18:41:24Z"
    name: web
    namespace: default
    uid: 04c5d9fa-ce49-4b67-816a-679ecd392e1a
  spec:
    allocateLoadBalancerNodePorts: true
    clusterIP: "10.96.48.85"
    clusterIPs:
    - "10.96.48.85"
    externalTrafficPolicy: Cluster
    internalTrafficPolicy: Cluster
    ipFamilies:
    - IPv4
    ipFamilyPolicy: SingleStack
    loadBalancerClass: clusterhub.dev/hub
    ports:
    - name: http
      nodePort: 31465
      port: 80
      protocol: TCP
      targetPort: 80
    sessionAffinity: None
    type: LoadBalancer
  status:
    loadBalancer: {}
