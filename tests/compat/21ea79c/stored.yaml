server:
  authority: |
    -----BEGIN CERTIFICATE-----
    MIIBWTCCAQCgAwIBAgIUdRSrAH5q5foVXCtRnoGj9YIOKdQwCgYIKoZIzj0EAwIw
    EjEQMA4GA1UEAwwHdGVzdGJlZDAgFw03NTAxMDEwMDAwMDBaGA80MDk2MDEwMTAw
    MDAwMFowEjEQMA4GA1UEAwwHdGVzdGJlZDBZMBMGByqGSM49AgEGCCqGSM49AwEH
    A0IABF2I9gY4EVjQjJLsPIStxBjmqZNaUnCTQFScjY2hOYXJEVRUaxBINOrdZ2em
    74RGANtF1nK807iU7GjHhgnUn3CjMjAwMB0GA1UdDgQWBBQPojygXoqTA1Igkgf7
    pIzJxANSwjAPBgNVHRMBAf8EBTADAQH/MAoGCCqGSM49BAMCA0cAMEQCICepinN4
    NSYYXZYcTiMrrp9rTaVA5BoqhgDCs7K7hwK6AiA6Ea8hfPdFrjrqf0FvuZD3KsCc
    pGQ3B7Mt3aM6ufwAvg==
    -----END CERTIFICATE-----
  certificate: |
    -----BEGIN CERTIFICATE-----
    MIIBeTCCAR6gAwIBAgIUR2MIQ1OXk/+xSom7yApH0G3FKKkwCgYIKoZIzj0EAwIw
    EjEQMA4GA1UEAwwHdGVzdGJlZDAgFw03NTAxMDEwMDAwMDBaGA8yMDk5MDEwMTAw
    MDAwMFowMjEXMBUGA1UEAwwOa3ViZS1hcGlzZXJ2ZXIxFzAVBgNVBAoMDnN5c3Rl
    bTptYXN0ZXJzMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE9lshERpvsJwEJzdt
    QfQ+7OmQBcueJoIp3anQotO/pIIzo1Bql2I/du8jqNUT5ZQUdjF++qEZmB7gjRmT
    pmJlJaMwMC4wLAYDVR0RBCUwI4IJbG9jYWxob3N0hwR/AAABhxAAAAAAAAAAAAAA
    AAAAAAABMAoGCCqGSM49BAMCA0kAMEYCIQDla/cKXvUO+GJt4LrnresUHVak7wKJ
    XlklBa9WL6HQDQIhAJsd7Zl5kgpURapOeGB8k3xwOxIAVFyu8WnWVl8+Lut9
    -----END CERTIFICATE-----
  key: |
    -----BEGIN PRIVATE KEY-----
    MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQg+uLqLdiYHdJ/Uqca
    Z1BXWG/Ye0zp9RgV9CQi3+sIBa6hRANCAAT2WyERGm+wnAQnN21B9D7s6ZAFy54m
    gindqdCi07+kgjOjUGqXYj927yOo1RPllBR2MX76oRmYHuCNGZOmYmUl
    -----END PRIVATE KEY-----
snapshot:
  histories:
  - cluster: registered
    since: 1798070400
    until: 1798712745
    outages:
    - downSeconds: 1728
      end: 1798325655
      expected: false
      expectedSeconds: 0
      merged: 2
      message: ""
      reason: DnsFailed
      start: 1798280727
    - downSeconds: 3
      end: 1798712735
      expected: false
      expectedSeconds: 0
      message: "proxy 127.0.0.1:12003: TCP: cannot connect to 127.0.0.1:12003: Connection refused (os error 111); check that the API server is running"
      reason: ProxyFailed
      start: 1798712732
    - downSeconds: 0
      end: 1798712739
      expected: true
      expectedSeconds: 2
      message: "proxy 127.0.0.1:12003: TCP: cannot connect to 127.0.0.1:12003: Connection refused (os error 111); check that the API server is running"
      reason: ProxyFailed
      start: 1798712737
    totals:
      downSeconds: 1731
      expectedSeconds: 2
      outages: 4
      unobservedSeconds: 424599
      upSeconds: 216013
  - cluster: joined
    since: 1798070400
    until: 1798712745
    outages: []
    totals:
      downSeconds: 0
      expectedSeconds: 0
      outages: 0
      unobservedSeconds: 642328
      upSeconds: 17
  objects:
    /registry/clusterhub.dev/linkprofiles/default/shops:
      apiVersion: clusterhub.dev/v1alpha1
      kind: LinkProfile
      metadata:
        creationTimestamp: "2026-12-31T10:25:25Z"
        generation: 1
        managedFields:
        - apiVersion: clusterhub.dev/v1alpha1
          fieldsType: FieldsV1
          fieldsV1:
            "f:spec":
              "f:clusterSelector":
                "f:matchLabels":
                  "f:name": {}
              "f:expectedOffline": {}
              "f:health":
                "f:failureThreshold": {}
                "f:keepaliveTimeout": {}
              "f:limits":
                "f:qps": {}
                "f:requestTimeout": {}
              "f:priority": {}
          manager: testbed
          operation: Apply
          time: "2026-12-31T10:25:25Z"
        name: shops
        namespace: default
        uid: a736aed1-cc4f-40f2-a967-9bbed000dea6
      spec:
        clusterSelector:
          matchLabels:
            name: joined
        expectedOffline:
        - from: 00:00
          to: "24:00"
        - days:
          - Sun
          from: "22:00"
          timeZone: Europe/Lisbon
          to: 06:00
        health:
          failureThreshold: 3
          keepaliveTimeout: 20s
        limits:
          qps: 50
          requestTimeout: 1m30s
        priority: 5
    /registry/clusterhub.dev/manifestsets/default/addons:
      apiVersion: clusterhub.dev/v1alpha1
      kind: ManifestSet
      metadata:
        creationTimestamp: "2026-12-31T10:25:28Z"
        generation: 2
        managedFields:
        - apiVersion: clusterhub.dev/v1alpha1
          fieldsType: FieldsV1
          fieldsV1:
            "f:spec":
              ".": {}
              "f:clusterSelector":
                ".": {}
                "f:matchLabels":
                  ".": {}
                  "f:name": {}
              "f:deletionPolicy": {}
              "f:prune": {}
              "f:sources": {}
              "f:suspend": {}
          manager: clusterhub
          operation: Update
          time: "2026-12-31T10:25:30Z"
        - apiVersion: clusterhub.dev/v1alpha1
          fieldsType: FieldsV1
          fieldsV1:
            "f:status":
              "f:clusters":
                ".": {}
                "f:applied": {}
                "f:failed": {}
                "f:healthy": {}
                "f:offline": {}
                "f:selected": {}
                "f:unhealthy": {}
                "f:waiting": {}
              "f:conditions":
                "k:{\"type\":\"Healthy\"}":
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
              "f:observedGeneration": {}
              "f:revision": {}
              "f:revisions": {}
          manager: clusterhub
          operation: Update
          subresource: status
          time: "2026-12-31T10:25:35Z"
        name: addons
        namespace: default
        uid: e4e465e9-9c6a-4da7-bf1c-193fd4527915
      spec:
        clusterSelector:
          matchLabels:
            name: registered
        deletionPolicy: Orphan
        prune: true
        sources:
        - kind: ConfigMap
          name: addons-source-98nbz
        - kind: Secret
          name: addons-source-kxt8c
        suspend: false
      status:
        clusters:
          applied: 1
          failed: 0
          healthy: 1
          offline: 0
          selected: 1
          unhealthy: 0
          waiting: 0
        conditions:
        - lastTransitionTime: "2026-12-31T10:25:31Z"
          message: ""
          observedGeneration: 2
          reason: Applied
          status: "True"
          type: Ready
        - lastTransitionTime: "2026-12-31T10:25:35Z"
          message: ""
          observedGeneration: 2
          reason: Healthy
          status: "True"
          type: Healthy
        failures: []
        hub: clusterhub
        observedGeneration: 2
        revision: 507b61639bc0
        revisions:
        - number: 2
          objects: 4
          revision: 507b61639bc0
          sources:
          - kind: Secret
            name: addons-revision-r4zwx
          substitute: false
          time: "2026-12-31T10:25:30Z"
        - number: 1
          objects: 4
          revision: 3199010faf29
          sources:
          - kind: Secret
            name: addons-revision-p6ff2
          substitute: false
          time: "2026-12-31T10:25:29Z"
    /registry/clusterhub.dev/manifestsets/default/broken:
      apiVersion: clusterhub.dev/v1alpha1
      kind: ManifestSet
      metadata:
        creationTimestamp: "2026-12-31T10:25:31Z"
        generation: 1
        managedFields:
        - apiVersion: clusterhub.dev/v1alpha1
          fieldsType: FieldsV1
          fieldsV1:
            "f:spec":
              ".": {}
              "f:clusterSelector":
                ".": {}
                "f:matchLabels":
                  ".": {}
                  "f:name": {}
              "f:deletionPolicy": {}
              "f:prune": {}
              "f:sources": {}
              "f:suspend": {}
          manager: clusterhub
          operation: Update
          time: "2026-12-31T10:25:31Z"
        - apiVersion: clusterhub.dev/v1alpha1
          fieldsType: FieldsV1
          fieldsV1:
            "f:status":
              "f:clusters":
                ".": {}
                "f:applied": {}
                "f:failed": {}
                "f:healthy": {}
                "f:offline": {}
                "f:selected": {}
                "f:unhealthy": {}
                "f:waiting": {}
              "f:conditions":
                "k:{\"type\":\"Healthy\"}":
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
              "f:observedGeneration": {}
              "f:revision": {}
              "f:revisions": {}
          manager: clusterhub
          operation: Update
          subresource: status
          time: "2026-12-31T10:25:32Z"
        name: broken
        namespace: default
        uid: 19d2ed6e-15b9-41b9-9bb3-68b94a218363
      spec:
        clusterSelector:
          matchLabels:
            name: joined
        deletionPolicy: Orphan
        prune: true
        sources:
        - kind: ConfigMap
          name: broken-source-9ssn8
        suspend: false
      status:
        clusters:
          applied: 1
          failed: 0
          healthy: 0
          offline: 0
          selected: 1
          unhealthy: 1
          waiting: 0
        conditions:
        - lastTransitionTime: "2026-12-31T10:25:31Z"
          message: ""
          observedGeneration: 1
          reason: Applied
          status: "True"
          type: Ready
        - lastTransitionTime: "2026-12-31T10:25:31Z"
          message: "joined: Job failed-removed: the Job failed"
          observedGeneration: 1
          reason: WorkloadFailed
          status: "False"
          type: Healthy
        failures: []
        hub: clusterhub
        observedGeneration: 1
        revision: 7ae4499567c5
        revisions:
        - number: 1
          objects: 1
          revision: 7ae4499567c5
          sources:
          - kind: ConfigMap
            name: broken-revision-vjk8l
          substitute: false
          time: "2026-12-31T10:25:31Z"
    /registry/clusterhub.dev/workloadclusters/default/joined:
      apiVersion: clusterhub.dev/v1alpha1
      kind: WorkloadCluster
      metadata:
        annotations:
          clusterhub.dev/enrolment: 5547785081bdf6a8ec317497c5ba216c/fda456a2c53c62c58b7eae8c665822f0
          clusterhub.dev/hub-ca: |-
            -----BEGIN CERTIFICATE-----
            MIIBxDCCAUqgAwIBAgIUJbnIw4wNbBgZ4gOee8aI5sVhNGowCgYIKoZIzj0EAwMw
            HzEdMBsGA1UEAwwUY2x1c3Rlcmh1YiB0dW5uZWwgQ0EwIBcNNzUwMTAxMDAwMDAw
            WhgPNDA5NjAxMDEwMDAwMDBaMB8xHTAbBgNVBAMMFGNsdXN0ZXJodWIgdHVubmVs
            IENBMHYwEAYHKoZIzj0CAQYFK4EEACIDYgAEBWoeaAki8kKc4jBbniir6zse6by7
            IUGDpNOOyzO9RNxj+RadziIeN7Hoh3NkDXnoLvqLf7oaCOEmnq+r/ft5OqkVNIdS
            25sunmAgBBRzqWYQ3YkzLhm5eiWRJbWuVrIoo0UwQzAOBgNVHQ8BAf8EBAMCAgQw
            HQYDVR0OBBYEFNRJ9EmEA+neriRNWMyfhLtuw6tUMBIGA1UdEwEB/wQIMAYBAf8C
            AQAwCgYIKoZIzj0EAwMDaAAwZQIwZqDfIWD77Iy+yx8m+dbILdsWQ1McUtKTBS/C
            k8xQoCemLICzukuNiLIAkmdX7EMpAjEA9uzz4TOlZFg3Vqx2Tdaz/uPJs+TTys7J
            c64UDCRQpz/ekTo8Tx7TwpVUsIMEX7hs
            -----END CERTIFICATE-----
        creationTimestamp: "2026-12-31T10:25:27Z"
        generation: 1
        labels:
          name: joined
        managedFields:
        - apiVersion: clusterhub.dev/v1alpha1
          fieldsType: FieldsV1
          fieldsV1:
            "f:metadata":
              "f:annotations":
                ".": {}
                "f:clusterhub.dev/enrolment": {}
                "f:clusterhub.dev/hub-ca": {}
              "f:labels":
                ".": {}
                "f:name": {}
            "f:spec":
              ".": {}
              "f:agent":
                ".": {}
                "f:publish": {}
              "f:secretRef":
                ".": {}
                "f:name": {}
              "f:suspend": {}
          manager: clusterhub
          operation: Update
          time: "2026-12-31T10:25:28Z"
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
                "k:{\"type\":\"NodesReady\"}":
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
              "f:history": {}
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
          time: "2026-12-31T10:25:32Z"
        name: joined
        namespace: default
        uid: 66cdfcd0-2a67-4257-918b-52e221f7c1dc
      spec:
        agent:
          publish:
          - Kubeconfig
          - ArgoCD
        secretRef:
          name: joined-join
        suspend: false
      status:
        conditions:
        - lastTransitionTime: "2026-12-31T10:25:28Z"
          message: the API server is ready
          observedGeneration: 1
          reason: Ready
          status: "True"
          type: Ready
        - lastTransitionTime: "2026-12-31T10:25:28Z"
          message: ""
          observedGeneration: 1
          reason: AllReady
          status: "True"
          type: NodesReady
        - lastTransitionTime: "2026-12-31T10:25:28Z"
          message: "sriovnetworknodestates.sriovnetwork.openshift.io: the server does not have this kind; install its CRD"
          observedGeneration: 1
          reason: CrdNotFound
          status: "False"
          type: SriovReady
        - lastTransitionTime: "2026-12-31T10:25:28Z"
          message: ""
          observedGeneration: 1
          reason: Valid
          status: "True"
          type: CredentialsValid
        history: "{\"version\":1,\"watcher\":\"old\",\"through\":1798712728,\"causes\":[],\"buckets\":[],\"spans\":[[1798712728,0]]}"
        hub: clusterhub
        kubernetesVersion: v1.34.3
        manifestSets:
        - health: Unhealthy
          message: "Job failed-removed: the Job failed"
          name: broken
          revision: 7ae4499567c5
          state: Applied
        message: the API server is ready
        nodes:
          ready: 1
          total: 1
        observedGeneration: 1
        reason: Ready
        replica: old
        server: https://joined.default.clusterhub.clusterhub.invalid
        since: "2026-12-31T10:25:28Z"
        state: Healthy
    /registry/clusterhub.dev/workloadclusters/default/registered:
      apiVersion: clusterhub.dev/v1alpha1
      kind: WorkloadCluster
      metadata:
        creationTimestamp: "2026-12-31T10:25:27Z"
        generation: 3
        labels:
          name: registered
        managedFields:
        - apiVersion: clusterhub.dev/v1alpha1
          fieldsType: FieldsV1
          fieldsV1:
            "f:metadata":
              "f:labels":
                ".": {}
                "f:name": {}
            "f:spec":
              ".": {}
              "f:renewToken": {}
              "f:secretRef":
                ".": {}
                "f:name": {}
              "f:suspend": {}
          manager: clusterhub
          operation: Update
          time: "2026-12-31T10:25:37Z"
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
                "k:{\"type\":\"NodesReady\"}":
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
              "f:history": {}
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
          time: "2026-12-31T10:25:42Z"
        name: registered
        namespace: default
        uid: 224a564a-b2dd-444d-92c5-2e4237b5618f
      spec:
        renewToken: true
        secretRef:
          name: registered-credentials
        suspend: false
      status:
        conditions:
        - lastTransitionTime: "2026-12-31T10:25:39Z"
          message: the API server is ready
          observedGeneration: 3
          reason: Ready
          status: "True"
          type: Ready
        - lastTransitionTime: "2026-12-31T10:25:27Z"
          message: ""
          observedGeneration: 3
          reason: AllReady
          status: "True"
          type: NodesReady
        - lastTransitionTime: "2026-12-31T10:25:27Z"
          message: "sriovnetworknodestates.sriovnetwork.openshift.io: the server does not have this kind; install its CRD"
          observedGeneration: 3
          reason: CrdNotFound
          status: "False"
          type: SriovReady
        - lastTransitionTime: "2026-12-31T10:25:27Z"
          message: ""
          observedGeneration: 3
          reason: Valid
          status: "True"
          type: CredentialsValid
        history: "{\"version\":1,\"watcher\":\"old\",\"through\":1798712739,\"causes\":[[\"ProxyFailed\",\"proxy 127.0.0.1:12003: TCP: cannot connect to 127.0.0.1:12003: Connection refused (os error 111); check that the API server is running\"],[\"DnsFailed\",\"\"]],\"buckets\":[[1798280727,22464,1728,0,2,1,0]],\"spans\":[[1798325655,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[864,1],[864,0],[5,2],[3,0],[2,3],[2,0]]}"
        hub: clusterhub
        kubernetesVersion: v1.34.3
        manifestSets:
        - health: Healthy
          message: ""
          name: addons
          revision: 507b61639bc0
          state: Applied
        message: the API server is ready
        nodes:
          ready: 1
          total: 1
        observedGeneration: 3
        reason: Ready
        replica: old
        server: https://registered.invalid
        since: "2026-12-31T10:25:39Z"
        state: Healthy
    "/registry/clusterrolebindings/clusterhub-agent:clusterhub-controllers:view":
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRoleBinding
      metadata:
        creationTimestamp: "2026-12-31T10:25:28Z"
        managedFields:
        - apiVersion: rbac.authorization.k8s.io/v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:roleRef": {}
            "f:subjects": {}
          manager: testbed
          operation: Apply
          time: "2026-12-31T10:25:28Z"
        name: clusterhub-agent:clusterhub-controllers:view
        uid: 07d05edf-103b-45be-a89c-5d3b7fcc952b
      roleRef:
        apiGroup: rbac.authorization.k8s.io
        kind: ClusterRole
        name: view
      subjects:
      - kind: ServiceAccount
        name: clusterhub-controllers
        namespace: clusterhub-agent
    "/registry/clusterrolebindings/clusterhub-agent:clusterhub:clusterhub":
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRoleBinding
      metadata:
        creationTimestamp: "2026-12-31T10:25:28Z"
        managedFields:
        - apiVersion: rbac.authorization.k8s.io/v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:roleRef": {}
            "f:subjects": {}
          manager: testbed
          operation: Apply
          time: "2026-12-31T10:25:28Z"
        name: clusterhub-agent:clusterhub:clusterhub
        uid: 952c0bdd-6400-44d7-8a1e-a7d7ee5d0917
      roleRef:
        apiGroup: rbac.authorization.k8s.io
        kind: ClusterRole
        name: clusterhub
      subjects:
      - kind: ServiceAccount
        name: clusterhub
        namespace: clusterhub-agent
    "/registry/clusterrolebindings/clusterhub-agent:clusterhub:clusterhub-delivery":
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRoleBinding
      metadata:
        creationTimestamp: "2026-12-31T10:25:28Z"
        managedFields:
        - apiVersion: rbac.authorization.k8s.io/v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:roleRef": {}
            "f:subjects": {}
          manager: testbed
          operation: Apply
          time: "2026-12-31T10:25:28Z"
        name: clusterhub-agent:clusterhub:clusterhub-delivery
        uid: b9e2e7de-5a2c-451a-af23-55ba310f9e77
      roleRef:
        apiGroup: rbac.authorization.k8s.io
        kind: ClusterRole
        name: clusterhub-delivery
      subjects:
      - kind: ServiceAccount
        name: clusterhub
        namespace: clusterhub-agent
    "/registry/clusterrolebindings/kube-system:clusterhub:clusterhub":
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRoleBinding
      metadata:
        creationTimestamp: "2026-12-31T10:25:27Z"
        managedFields:
        - apiVersion: rbac.authorization.k8s.io/v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:roleRef": {}
            "f:subjects": {}
          manager: clusterhub-register
          operation: Apply
          time: "2026-12-31T10:25:27Z"
        name: kube-system:clusterhub:clusterhub
        uid: 851551a9-8534-4e55-91ea-313000b871f6
      roleRef:
        apiGroup: rbac.authorization.k8s.io
        kind: ClusterRole
        name: clusterhub
      subjects:
      - kind: ServiceAccount
        name: clusterhub
        namespace: kube-system
    "/registry/clusterrolebindings/kube-system:clusterhub:clusterhub-delivery":
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRoleBinding
      metadata:
        creationTimestamp: "2026-12-31T10:25:27Z"
        managedFields:
        - apiVersion: rbac.authorization.k8s.io/v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:roleRef": {}
            "f:subjects": {}
          manager: clusterhub-register
          operation: Apply
          time: "2026-12-31T10:25:27Z"
        name: kube-system:clusterhub:clusterhub-delivery
        uid: 4db905d6-77f6-450f-87a6-d1d29323034c
      roleRef:
        apiGroup: rbac.authorization.k8s.io
        kind: ClusterRole
        name: clusterhub-delivery
      subjects:
      - kind: ServiceAccount
        name: clusterhub
        namespace: kube-system
    /registry/clusterroles/clusterhub:
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRole
      metadata:
        creationTimestamp: "2026-12-31T10:25:27Z"
        managedFields:
        - apiVersion: rbac.authorization.k8s.io/v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:rules": {}
          manager: testbed
          operation: Apply
        - apiVersion: rbac.authorization.k8s.io/v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:rules": {}
          manager: clusterhub-register
          operation: Apply
          time: "2026-12-31T10:25:27Z"
        name: clusterhub
        uid: 85db79f8-9052-40ca-a28b-b66cadee2799
      rules:
      - nonResourceURLs:
        - /readyz
        - /version
        verbs:
        - get
      - apiGroups:
        - ""
        resources:
        - nodes
        verbs:
        - list
        - watch
      - apiGroups:
        - ""
        resourceNames:
        - kube-system
        resources:
        - namespaces
        verbs:
        - get
      - apiGroups:
        - sriovnetwork.openshift.io
        resources:
        - sriovnetworknodestates
        verbs:
        - list
        - watch
    /registry/clusterroles/clusterhub-delivery:
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRole
      metadata:
        creationTimestamp: "2026-12-31T10:25:27Z"
        managedFields:
        - apiVersion: rbac.authorization.k8s.io/v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:rules": {}
          manager: testbed
          operation: Apply
        - apiVersion: rbac.authorization.k8s.io/v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:rules": {}
          manager: clusterhub-register
          operation: Apply
          time: "2026-12-31T10:25:27Z"
        name: clusterhub-delivery
        uid: 1527a8e2-0ba3-4476-8e1e-f22b15af76c8
      rules:
      - apiGroups:
        - "*"
        resources:
        - "*"
        verbs:
        - get
        - list
        - watch
        - create
        - patch
        - delete
      - apiGroups:
        - rbac.authorization.k8s.io
        resources:
        - roles
        - clusterroles
        verbs:
        - escalate
        - bind
    /registry/configmaps/default/addons-source-98nbz:
      apiVersion: v1
      binaryData:
        packed-v1.1-of-1: >-
          H4sIAAAAAAAA/8WPPWvDQAyG9/wMzTZN19tKoUNpS6HQpXSQ72RH2PfBnepSjP97dcEZAhkDGSW9PI/eBTDxJ+XCMYCB+R4acCgIZoEZpx/SZaBfWBsYOTidHmPoeXjFpElPgqd0QF/DKbOlAuu6a9t2t5zjOxR7uDtKNtpz7C5zXAzUjpSkqksiW28d2jH2/Qt7FjD7BoR8mlCoHk8hG4MgB5WC+VqAPQ4V6HnImjRVvjksrN8NZCqCWd7jxPZPt280U9YC16mQyceZ3M1aKF2mD1KcKw+9UH7iwOWgH5n91vAfZKRbegQCAAA=
      immutable: true
      kind: ConfigMap
      metadata:
        creationTimestamp: "2026-12-31T10:25:30Z"
        generateName: addons-source-
        labels:
          clusterhub.dev/source-of: addons
        managedFields:
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:binaryData":
              ".": {}
              "f:packed-v1.1-of-1": {}
            "f:immutable": {}
            "f:metadata":
              "f:generateName": {}
              "f:labels":
                ".": {}
                "f:clusterhub.dev/source-of": {}
              "f:ownerReferences":
                ".": {}
                "k:{\"uid\":\"e4e465e9-9c6a-4da7-bf1c-193fd4527915\"}": {}
          manager: clusterhub
          operation: Update
          time: "2026-12-31T10:25:30Z"
        name: addons-source-98nbz
        namespace: default
        ownerReferences:
        - apiVersion: clusterhub.dev/v1alpha1
          kind: ManifestSet
          name: addons
          uid: e4e465e9-9c6a-4da7-bf1c-193fd4527915
        uid: d93e30ef-f13c-4e53-ab3d-ec0fdbf54af9
    /registry/configmaps/default/broken-revision-vjk8l:
      apiVersion: v1
      binaryData:
        packed-v1.1-of-1: >-
          H4sIAAAAAAAA/zWOMQvCMBCF9/6Mm1usazYXBxERBBdxuCbX9miTlOQoSMl/9wo63nsf77sNcOEnpcwxgIEOxY6H9Qg1TBycJpfY6eFJ0KEgmA0CetKiR57JNYl8XMlBqSEvZHegQzvFvr+yZwHT1iDklxmF9vIP2RgEOagZzGsD9jjsq56HpKTpUpwoqPlns1DeNSTKgknucWb70fRGKyUo6haZH6SbLp96oXTmwHnUt0xbStU0TfUFX38J5ukAAAA=
      immutable: true
      kind: ConfigMap
      metadata:
        creationTimestamp: "2026-12-31T10:25:31Z"
        generateName: broken-revision-
        labels:
          clusterhub.dev/revision-of: broken
        managedFields:
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:binaryData":
              ".": {}
              "f:packed-v1.1-of-1": {}
            "f:immutable": {}
            "f:metadata":
              "f:generateName": {}
              "f:labels":
                ".": {}
                "f:clusterhub.dev/revision-of": {}
              "f:ownerReferences":
                ".": {}
                "k:{\"uid\":\"19d2ed6e-15b9-41b9-9bb3-68b94a218363\"}": {}
          manager: clusterhub
          operation: Update
          time: "2026-12-31T10:25:31Z"
        name: broken-revision-vjk8l
        namespace: default
        ownerReferences:
        - apiVersion: clusterhub.dev/v1alpha1
          kind: ManifestSet
          name: broken
          uid: 19d2ed6e-15b9-41b9-9bb3-68b94a218363
        uid: 5dd3f343-7367-4b2b-ad36-ae09d32f4d19
    /registry/configmaps/default/broken-source-9ssn8:
      apiVersion: v1
      binaryData:
        packed-v1.1-of-1: >-
          H4sIAAAAAAAA/zWOMQvCMBCF9/6Mm1usazYXBxERBBdxuCbX9miTlOQoSMl/9wo63nsf77sNcOEnpcwxgIEOxY6H9Qg1TBycJpfY6eFJ0KEgmA0CetKiR57JNYl8XMlBqSEvZHegQzvFvr+yZwHT1iDklxmF9vIP2RgEOagZzGsD9jjsq56HpKTpUpwoqPlns1DeNSTKgknucWb70fRGKyUo6haZH6SbLp96oXTmwHnUt0xbStU0TfUFX38J5ukAAAA=
      immutable: true
      kind: ConfigMap
      metadata:
        creationTimestamp: "2026-12-31T10:25:31Z"
        generateName: broken-source-
        labels:
          clusterhub.dev/source-of: broken
        managedFields:
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:binaryData":
              ".": {}
              "f:packed-v1.1-of-1": {}
            "f:immutable": {}
            "f:metadata":
              "f:generateName": {}
              "f:labels":
                ".": {}
                "f:clusterhub.dev/source-of": {}
              "f:ownerReferences":
                ".": {}
                "k:{\"uid\":\"19d2ed6e-15b9-41b9-9bb3-68b94a218363\"}": {}
          manager: clusterhub
          operation: Update
          time: "2026-12-31T10:25:31Z"
        name: broken-source-9ssn8
        namespace: default
        ownerReferences:
        - apiVersion: clusterhub.dev/v1alpha1
          kind: ManifestSet
          name: broken
          uid: 19d2ed6e-15b9-41b9-9bb3-68b94a218363
        uid: dec5fa21-3038-470f-a639-b5bd46eb0047
    /registry/configmaps/default/prices:
      apiVersion: v1
      data:
        value: new
      kind: ConfigMap
      metadata:
        annotations:
          clusterhub.dev/digest: 6ae893711f930ef1
          clusterhub.dev/owner: clusterhub/default/registered/addons
        creationTimestamp: "2026-12-31T10:25:29Z"
        labels:
          clusterhub.dev/hub: clusterhub
          clusterhub.dev/set: addons
        managedFields:
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:data":
              "f:value": {}
            "f:metadata":
              "f:annotations":
                "f:clusterhub.dev/digest": {}
                "f:clusterhub.dev/owner": {}
              "f:labels":
                "f:clusterhub.dev/hub": {}
                "f:clusterhub.dev/set": {}
          manager: clusterhub-addons
          operation: Apply
          time: "2026-12-31T10:25:30Z"
        name: prices
        namespace: default
        uid: 10c47a62-871b-4c29-b766-31b2cc2d3931
    /registry/configmaps/kube-system/clusterhub-addons-484ba707ab306457:
      apiVersion: v1
      data:
        inventory.json: "{\"objects\":[{\"apiVersion\":\"v1\",\"digest\":\"6ae893711f930ef1\",\"fields\":\"284c56e6d75b0b54\",\"group\":\"\",\"kind\":\"ConfigMap\",\"name\":\"prices\",\"namespace\":\"default\",\"uid\":\"10c47a62-871b-4c29-b766-31b2cc2d3931\"},{\"apiVersion\":\"v1\",\"digest\":\"f8c34f462bf792f7\",\"fields\":\"813561b1a4c1427d\",\"group\":\"\",\"kind\":\"Secret\",\"name\":\"login\",\"namespace\":\"default\",\"uid\":\"0faf4544-7ac3-4038-91cb-730cb6451acb\"},{\"apiVersion\":\"batch/v1\",\"digest\":\"13baec4e9f4782af\",\"fields\":\"c5ca2fe88de93ad3\",\"group\":\"batch\",\"kind\":\"Job\",\"name\":\"done-kept\",\"namespace\":\"default\",\"uid\":\"41676275-7d7b-4b77-9528-d7f0aa30be25\"},{\"apiVersion\":\"batch/v1\",\"digest\":\"e2b0f7a7999095f0\",\"fields\":\"f3e0cd584e532058\",\"group\":\"batch\",\"kind\":\"Job\",\"name\":\"done-removed\",\"namespace\":\"default\",\"uid\":\"3fea2f98-e77d-4306-a1d7-6f311797c54b\"}],\"revision\":\"507b61639bc0\",\"version\":1}"
      kind: ConfigMap
      metadata:
        annotations:
          clusterhub.dev/owner: clusterhub/default/registered/addons
        creationTimestamp: "2026-12-31T10:25:29Z"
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
          time: "2026-12-31T10:25:30Z"
        name: clusterhub-addons-484ba707ab306457
        namespace: kube-system
        uid: 455af161-383f-47da-8c0b-388d5b97f30a
    /registry/configmaps/kube-system/clusterhub-broken-ff65851a7fe742c0:
      apiVersion: v1
      data:
        inventory.json: "{\"objects\":[{\"apiVersion\":\"batch/v1\",\"digest\":\"5336b43d53195c84\",\"failed\":true,\"fields\":\"f3e0cd584e532058\",\"group\":\"batch\",\"kind\":\"Job\",\"name\":\"failed-removed\",\"namespace\":\"default\",\"uid\":\"c9598439-d095-4d98-aba8-8a6b6fbe1b26\"}],\"revision\":\"7ae4499567c5\",\"version\":1}"
      kind: ConfigMap
      metadata:
        annotations:
          clusterhub.dev/owner: clusterhub/default/joined/broken
        creationTimestamp: "2026-12-31T10:25:31Z"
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
          time: "2026-12-31T10:25:32Z"
        name: clusterhub-broken-ff65851a7fe742c0
        namespace: kube-system
        uid: 790f4334-eadd-491e-a364-7819190b34d2
    /registry/deployments/clusterhub-agent/clusterhub-agent:
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        creationTimestamp: "2026-12-31T10:25:28Z"
        generation: 1
        managedFields:
        - apiVersion: apps/v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:spec":
              "f:replicas": {}
              "f:selector": {}
              "f:strategy":
                "f:type": {}
              "f:template":
                "f:metadata":
                  "f:annotations":
                    "f:clusterhub.dev/join-sha256": {}
                  "f:labels":
                    "f:app.kubernetes.io/name": {}
                "f:spec":
                  "f:containers":
                    "k:{\"name\":\"agent\"}":
                      ".": {}
                      "f:args": {}
                      "f:env":
                        "k:{\"name\":\"TOKIO_WORKER_THREADS\"}":
                          ".": {}
                          "f:name": {}
                          "f:value": {}
                      "f:image": {}
                      "f:name": {}
                      "f:resources":
                        "f:limits":
                          "f:memory": {}
                        "f:requests":
                          "f:cpu": {}
                          "f:memory": {}
                      "f:securityContext":
                        "f:allowPrivilegeEscalation": {}
                        "f:capabilities":
                          "f:drop": {}
                        "f:readOnlyRootFilesystem": {}
                  "f:securityContext":
                    "f:runAsNonRoot": {}
                    "f:seccompProfile":
                      "f:type": {}
                  "f:serviceAccountName": {}
          manager: testbed
          operation: Apply
          time: "2026-12-31T10:25:28Z"
        name: clusterhub-agent
        namespace: clusterhub-agent
        uid: b8f8a999-bfd0-4830-a124-352974065f39
      spec:
        progressDeadlineSeconds: 600
        replicas: 1
        revisionHistoryLimit: 10
        selector:
          matchLabels:
            app.kubernetes.io/name: clusterhub-agent
        strategy:
          type: Recreate
        template:
          metadata:
            annotations:
              clusterhub.dev/join-sha256: 5547785081bdf6a8ec317497c5ba216c
            labels:
              app.kubernetes.io/name: clusterhub-agent
          spec:
            containers:
            - args:
              - agent
              - --agent-namespace=clusterhub-agent
              env:
              - name: TOKIO_WORKER_THREADS
                value: "1"
              image: clusterhub:0.1.0
              imagePullPolicy: IfNotPresent
              name: agent
              resources:
                limits:
                  memory: 256Mi
                requests:
                  cpu: 10m
                  memory: 32Mi
              securityContext:
                allowPrivilegeEscalation: false
                capabilities:
                  drop:
                  - ALL
                readOnlyRootFilesystem: true
              terminationMessagePath: /dev/termination-log
              terminationMessagePolicy: File
            dnsPolicy: ClusterFirst
            restartPolicy: Always
            schedulerName: default-scheduler
            securityContext:
              runAsNonRoot: true
              seccompProfile:
                type: RuntimeDefault
            serviceAccount: clusterhub-agent
            serviceAccountName: clusterhub-agent
            terminationGracePeriodSeconds: 30
      status: {}
    /registry/jobs/default/done-kept:
      apiVersion: batch/v1
      kind: Job
      metadata:
        annotations:
          clusterhub.dev/digest: 13baec4e9f4782af
          clusterhub.dev/owner: clusterhub/default/registered/addons
        creationTimestamp: "2026-12-31T10:25:29Z"
        generation: 1
        labels:
          clusterhub.dev/hub: clusterhub
          clusterhub.dev/set: addons
        managedFields:
        - apiVersion: batch/v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:metadata":
              "f:annotations":
                "f:clusterhub.dev/digest": {}
                "f:clusterhub.dev/owner": {}
              "f:labels":
                "f:clusterhub.dev/hub": {}
                "f:clusterhub.dev/set": {}
            "f:spec":
              "f:backoffLimit": {}
              "f:template":
                "f:spec":
                  "f:containers":
                    "k:{\"name\":\"c\"}":
                      ".": {}
                      "f:image": {}
                      "f:name": {}
                  "f:restartPolicy": {}
          manager: clusterhub-addons
          operation: Apply
          time: "2026-12-31T10:25:29Z"
        - apiVersion: batch/v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:status":
              "f:completionTime": {}
              "f:conditions": {}
              "f:ready": {}
              "f:startTime": {}
              "f:succeeded": {}
              "f:terminating": {}
              "f:uncountedTerminatedPods": {}
          manager: kube-controller-manager
          operation: Update
          subresource: status
          time: "2026-12-31T10:25:30Z"
        name: done-kept
        namespace: default
        uid: 41676275-7d7b-4b77-9528-d7f0aa30be25
      spec:
        backoffLimit: 0
        completionMode: NonIndexed
        completions: 1
        manualSelector: false
        parallelism: 1
        podReplacementPolicy: TerminatingOrFailed
        selector:
          matchLabels:
            batch.kubernetes.io/controller-uid: 41676275-7d7b-4b77-9528-d7f0aa30be25
        suspend: false
        template:
          metadata:
            labels:
              batch.kubernetes.io/controller-uid: 41676275-7d7b-4b77-9528-d7f0aa30be25
              batch.kubernetes.io/job-name: done-kept
              controller-uid: 41676275-7d7b-4b77-9528-d7f0aa30be25
              job-name: done-kept
          spec:
            containers:
            - image: migrate:1
              imagePullPolicy: IfNotPresent
              name: c
              resources: {}
              terminationMessagePath: /dev/termination-log
              terminationMessagePolicy: File
            dnsPolicy: ClusterFirst
            restartPolicy: Never
            schedulerName: default-scheduler
            securityContext: {}
            terminationGracePeriodSeconds: 30
      status:
        completionTime: "2026-12-31T10:25:30Z"
        conditions:
        - lastProbeTime: "2026-12-31T10:25:30Z"
          lastTransitionTime: "2026-12-31T10:25:30Z"
          message: Reached expected number of succeeded pods
          reason: CompletionsReached
          status: "True"
          type: SuccessCriteriaMet
        - lastProbeTime: "2026-12-31T10:25:30Z"
          lastTransitionTime: "2026-12-31T10:25:30Z"
          message: Reached expected number of succeeded pods
          reason: CompletionsReached
          status: "True"
          type: Complete
        ready: 0
        startTime: "2026-12-31T10:25:29Z"
        succeeded: 1
        terminating: 0
        uncountedTerminatedPods: {}
    /registry/leases/default/clusterhub-old-3fbcbaa7:
      apiVersion: coordination.k8s.io/v1
      kind: Lease
      metadata:
        annotations:
          clusterhub.dev/certificate-sha256: ""
          clusterhub.dev/connected-for: clusterhub-old-3fbcbaa7
          clusterhub.dev/leaving: "false"
          clusterhub.dev/replicas: clusterhub-old-3fbcbaa7
          clusterhub.dev/tunnel-url: ws://127.0.0.1:39215
          clusterhub.dev/url: http://127.0.0.1:35355
        creationTimestamp: "2026-12-31T10:25:27Z"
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
                "f:clusterhub.dev/connected-for": {}
                "f:clusterhub.dev/leaving": {}
                "f:clusterhub.dev/replicas": {}
                "f:clusterhub.dev/tunnel-url": {}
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
          time: "2026-12-31T10:25:47Z"
        name: clusterhub-old-3fbcbaa7
        namespace: default
        uid: ecff4b5a-c33e-45ad-876f-bf7e70579022
      spec:
        holderIdentity: old
        leaseDurationSeconds: 5
        renewTime: "2026-12-31T10:25:47.724944Z"
    /registry/leases/default/clusterhub-shifts-old-cba06b57:
      apiVersion: coordination.k8s.io/v1
      kind: Lease
      metadata:
        annotations:
          clusterhub.dev/shifts: "{\"version\":1,\"shifts\":[[1798712727,1798712747]]}"
        creationTimestamp: "2026-12-31T10:25:27Z"
        labels:
          clusterhub.dev/shifts-of: clusterhub
        managedFields:
        - apiVersion: coordination.k8s.io/v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:metadata":
              "f:annotations":
                ".": {}
                "f:clusterhub.dev/shifts": {}
              "f:labels":
                ".": {}
                "f:clusterhub.dev/shifts-of": {}
            "f:spec":
              "f:holderIdentity": {}
          manager: clusterhub
          operation: Update
          time: "2026-12-31T10:25:47Z"
        name: clusterhub-shifts-old-cba06b57
        namespace: default
        uid: f69e412b-4040-47ec-a3a5-c3e4993a26e8
      spec:
        holderIdentity: old
    /registry/minions/node-0:
      apiVersion: v1
      kind: Node
      metadata:
        creationTimestamp: "2026-12-31T10:25:25Z"
        labels:
          kubernetes.io/arch: amd64
          kubernetes.io/hostname: node-0
          kubernetes.io/os: linux
        managedFields:
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:metadata":
              "f:labels":
                ".": {}
                "f:kubernetes.io/arch": {}
                "f:kubernetes.io/hostname": {}
                "f:kubernetes.io/os": {}
            "f:spec":
              "f:providerID": {}
          manager: unknown
          operation: Update
          time: "2026-12-31T10:25:25Z"
        name: node-0
        uid: ac18e3e6-9dea-4a22-8307-2b5f9efeddcd
      spec:
        providerID: test://node-0
        taints:
        - effect: NoSchedule
          key: node.kubernetes.io/not-ready
      status:
        addresses:
        - address: "198.18.0.1"
          type: InternalIP
        - address: node-0
          type: Hostname
        allocatable:
          cpu: "4"
          ephemeral-storage: 100Gi
          memory: 16Gi
          pods: "110"
        capacity:
          cpu: "4"
          ephemeral-storage: 100Gi
          memory: 16Gi
          pods: "110"
        conditions:
        - lastHeartbeatTime: "2026-09-21T14:13:20Z"
          lastTransitionTime: null
          message: the kubelet reports its status
          reason: KubeletMemoryPressure
          status: "False"
          type: MemoryPressure
        - lastHeartbeatTime: "2026-09-21T14:13:20Z"
          lastTransitionTime: null
          message: the kubelet reports its status
          reason: KubeletDiskPressure
          status: "False"
          type: DiskPressure
        - lastHeartbeatTime: "2026-09-21T14:13:20Z"
          lastTransitionTime: null
          message: the kubelet reports its status
          reason: KubeletPIDPressure
          status: "False"
          type: PIDPressure
        - lastHeartbeatTime: "2026-09-21T14:13:20Z"
          lastTransitionTime: null
          message: the kubelet reports its status
          reason: KubeletReady
          status: "True"
          type: Ready
        daemonEndpoints:
          kubeletEndpoint:
            Port: 0
        images:
        - names:
          - >-
            registry.example/team-0/service-0@sha256:0000000000000000000000000000000000000000000000000000000000000000
          - registry.example/team-0/service-0:v1.0.0
          sizeBytes: 40000000
        - names:
          - >-
            registry.example/team-1/service-1@sha256:0000000000000000000000000000000000000000000000000000000000001eef
          - registry.example/team-1/service-1:v1.1.0
          sizeBytes: 40000001
        - names:
          - >-
            registry.example/team-2/service-2@sha256:0000000000000000000000000000000000000000000000000000000000003dde
          - registry.example/team-2/service-2:v1.2.0
          sizeBytes: 40000002
        - names:
          - >-
            registry.example/team-3/service-3@sha256:0000000000000000000000000000000000000000000000000000000000005ccd
          - registry.example/team-3/service-3:v1.3.0
          sizeBytes: 40000003
        - names:
          - >-
            registry.example/team-4/service-4@sha256:0000000000000000000000000000000000000000000000000000000000007bbc
          - registry.example/team-4/service-4:v1.4.0
          sizeBytes: 40000004
        - names:
          - >-
            registry.example/team-5/service-5@sha256:0000000000000000000000000000000000000000000000000000000000009aab
          - registry.example/team-5/service-5:v1.5.0
          sizeBytes: 40000005
        - names:
          - >-
            registry.example/team-6/service-6@sha256:000000000000000000000000000000000000000000000000000000000000b99a
          - registry.example/team-6/service-6:v1.6.0
          sizeBytes: 40000006
        - names:
          - >-
            registry.example/team-0/service-7@sha256:000000000000000000000000000000000000000000000000000000000000d889
          - registry.example/team-0/service-7:v1.7.0
          sizeBytes: 40000007
        - names:
          - >-
            registry.example/team-1/service-8@sha256:000000000000000000000000000000000000000000000000000000000000f778
          - registry.example/team-1/service-8:v1.8.0
          sizeBytes: 40000008
        - names:
          - >-
            registry.example/team-2/service-9@sha256:0000000000000000000000000000000000000000000000000000000000011667
          - registry.example/team-2/service-9:v1.9.0
          sizeBytes: 40000009
        - names:
          - >-
            registry.example/team-3/service-10@sha256:0000000000000000000000000000000000000000000000000000000000013556
          - registry.example/team-3/service-10:v1.10.0
          sizeBytes: 40000010
        - names:
          - >-
            registry.example/team-4/service-11@sha256:0000000000000000000000000000000000000000000000000000000000015445
          - registry.example/team-4/service-11:v1.11.0
          sizeBytes: 40000011
        - names:
          - >-
            registry.example/team-5/service-12@sha256:0000000000000000000000000000000000000000000000000000000000017334
          - registry.example/team-5/service-12:v1.12.0
          sizeBytes: 40000012
        - names:
          - >-
            registry.example/team-6/service-13@sha256:0000000000000000000000000000000000000000000000000000000000019223
          - registry.example/team-6/service-13:v1.13.0
          sizeBytes: 40000013
        - names:
          - >-
            registry.example/team-0/service-14@sha256:000000000000000000000000000000000000000000000000000000000001b112
          - registry.example/team-0/service-14:v1.14.0
          sizeBytes: 40000014
        - names:
          - >-
            registry.example/team-1/service-15@sha256:000000000000000000000000000000000000000000000000000000000001d001
          - registry.example/team-1/service-15:v1.15.0
          sizeBytes: 40000015
        - names:
          - >-
            registry.example/team-2/service-16@sha256:000000000000000000000000000000000000000000000000000000000001eef0
          - registry.example/team-2/service-16:v1.16.0
          sizeBytes: 40000016
        - names:
          - >-
            registry.example/team-3/service-17@sha256:0000000000000000000000000000000000000000000000000000000000020ddf
          - registry.example/team-3/service-17:v1.17.0
          sizeBytes: 40000017
        - names:
          - >-
            registry.example/team-4/service-18@sha256:0000000000000000000000000000000000000000000000000000000000022cce
          - registry.example/team-4/service-18:v1.18.0
          sizeBytes: 40000018
        - names:
          - >-
            registry.example/team-5/service-19@sha256:0000000000000000000000000000000000000000000000000000000000024bbd
          - registry.example/team-5/service-19:v1.19.0
          sizeBytes: 40000019
        - names:
          - >-
            registry.example/team-6/service-20@sha256:0000000000000000000000000000000000000000000000000000000000026aac
          - registry.example/team-6/service-20:v1.20.0
          sizeBytes: 40000020
        - names:
          - >-
            registry.example/team-0/service-21@sha256:000000000000000000000000000000000000000000000000000000000002899b
          - registry.example/team-0/service-21:v1.21.0
          sizeBytes: 40000021
        - names:
          - >-
            registry.example/team-1/service-22@sha256:000000000000000000000000000000000000000000000000000000000002a88a
          - registry.example/team-1/service-22:v1.22.0
          sizeBytes: 40000022
        - names:
          - >-
            registry.example/team-2/service-23@sha256:000000000000000000000000000000000000000000000000000000000002c779
          - registry.example/team-2/service-23:v1.23.0
          sizeBytes: 40000023
        - names:
          - >-
            registry.example/team-3/service-24@sha256:000000000000000000000000000000000000000000000000000000000002e668
          - registry.example/team-3/service-24:v1.24.0
          sizeBytes: 40000024
        - names:
          - >-
            registry.example/team-4/service-25@sha256:0000000000000000000000000000000000000000000000000000000000030557
          - registry.example/team-4/service-25:v1.25.0
          sizeBytes: 40000025
        - names:
          - >-
            registry.example/team-5/service-26@sha256:0000000000000000000000000000000000000000000000000000000000032446
          - registry.example/team-5/service-26:v1.26.0
          sizeBytes: 40000026
        - names:
          - >-
            registry.example/team-6/service-27@sha256:0000000000000000000000000000000000000000000000000000000000034335
          - registry.example/team-6/service-27:v1.27.0
          sizeBytes: 40000027
        - names:
          - >-
            registry.example/team-0/service-28@sha256:0000000000000000000000000000000000000000000000000000000000036224
          - registry.example/team-0/service-28:v1.28.0
          sizeBytes: 40000028
        - names:
          - >-
            registry.example/team-1/service-29@sha256:0000000000000000000000000000000000000000000000000000000000038113
          - registry.example/team-1/service-29:v1.29.0
          sizeBytes: 40000029
        nodeInfo:
          architecture: amd64
          bootID: "00000000000000000000000000000000"
          containerRuntimeVersion: containerd://2.1.4
          kernelVersion: "6.1.0"
          kubeProxyVersion: ""
          kubeletVersion: v1.34.3
          machineID: "00000000000000000000000000000000"
          operatingSystem: linux
          osImage: Debian GNU/Linux 12
          systemUUID: "00000000000000000000000000000000"
    /registry/namespaces/clusterhub-agent:
      apiVersion: v1
      kind: Namespace
      metadata:
        creationTimestamp: "2026-12-31T10:25:28Z"
        labels:
          kubernetes.io/metadata.name: clusterhub-agent
        name: clusterhub-agent
        uid: e2d6d239-c54f-405f-b63b-cf5b9e94c965
      spec:
        finalizers:
        - kubernetes
      status:
        phase: Active
    /registry/namespaces/default:
      apiVersion: v1
      kind: Namespace
      metadata:
        creationTimestamp: "2026-12-31T10:25:23Z"
        labels:
          kubernetes.io/metadata.name: default
        managedFields:
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:metadata":
              "f:labels":
                ".": {}
                "f:kubernetes.io/metadata.name": {}
          manager: kube-apiserver
          operation: Update
          time: "2026-12-31T10:25:23Z"
        name: default
        uid: 42e24e62-eb4a-4d05-be77-f7f70d8aefeb
      spec:
        finalizers:
        - kubernetes
      status:
        phase: Active
    /registry/namespaces/kube-node-lease:
      apiVersion: v1
      kind: Namespace
      metadata:
        creationTimestamp: "2026-12-31T10:25:23Z"
        labels:
          kubernetes.io/metadata.name: kube-node-lease
        managedFields:
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:metadata":
              "f:labels":
                ".": {}
                "f:kubernetes.io/metadata.name": {}
          manager: kube-apiserver
          operation: Update
          time: "2026-12-31T10:25:23Z"
        name: kube-node-lease
        uid: 9aa13c73-7ace-43ab-9635-7bb290b4f13f
      spec:
        finalizers:
        - kubernetes
      status:
        phase: Active
    /registry/namespaces/kube-public:
      apiVersion: v1
      kind: Namespace
      metadata:
        creationTimestamp: "2026-12-31T10:25:23Z"
        labels:
          kubernetes.io/metadata.name: kube-public
        managedFields:
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:metadata":
              "f:labels":
                ".": {}
                "f:kubernetes.io/metadata.name": {}
          manager: kube-apiserver
          operation: Update
          time: "2026-12-31T10:25:23Z"
        name: kube-public
        uid: 94e04dd0-10ef-40f0-81bf-54576c3aea7b
      spec:
        finalizers:
        - kubernetes
      status:
        phase: Active
    /registry/namespaces/kube-system:
      apiVersion: v1
      kind: Namespace
      metadata:
        creationTimestamp: "2026-12-31T10:25:23Z"
        labels:
          kubernetes.io/metadata.name: kube-system
        managedFields:
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:metadata":
              "f:labels":
                ".": {}
                "f:kubernetes.io/metadata.name": {}
          manager: kube-apiserver
          operation: Update
          time: "2026-12-31T10:25:23Z"
        name: kube-system
        uid: 7d561541-98c0-4c24-831f-7c4e0f0baabb
      spec:
        finalizers:
        - kubernetes
      status:
        phase: Active
    /registry/rolebindings/clusterhub-agent/clusterhub-agent:
      apiVersion: rbac.authorization.k8s.io/v1
      kind: RoleBinding
      metadata:
        creationTimestamp: "2026-12-31T10:25:28Z"
        managedFields:
        - apiVersion: rbac.authorization.k8s.io/v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:roleRef": {}
            "f:subjects": {}
          manager: testbed
          operation: Apply
          time: "2026-12-31T10:25:28Z"
        name: clusterhub-agent
        namespace: clusterhub-agent
        uid: 570b2da3-6629-48aa-9879-fb3d36b75b18
      roleRef:
        apiGroup: rbac.authorization.k8s.io
        kind: Role
        name: clusterhub-agent
      subjects:
      - kind: ServiceAccount
        name: clusterhub-agent
        namespace: clusterhub-agent
    /registry/rolebindings/kube-system/clusterhub:
      apiVersion: rbac.authorization.k8s.io/v1
      kind: RoleBinding
      metadata:
        creationTimestamp: "2026-12-31T10:25:27Z"
        managedFields:
        - apiVersion: rbac.authorization.k8s.io/v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:roleRef": {}
            "f:subjects": {}
          manager: clusterhub-register
          operation: Apply
          time: "2026-12-31T10:25:27Z"
        name: clusterhub
        namespace: kube-system
        uid: bcf350e5-59a6-4497-9ad8-e123056a57ec
      roleRef:
        apiGroup: rbac.authorization.k8s.io
        kind: Role
        name: clusterhub
      subjects:
      - kind: ServiceAccount
        name: clusterhub
        namespace: kube-system
    /registry/roles/clusterhub-agent/clusterhub-agent:
      apiVersion: rbac.authorization.k8s.io/v1
      kind: Role
      metadata:
        creationTimestamp: "2026-12-31T10:25:28Z"
        managedFields:
        - apiVersion: rbac.authorization.k8s.io/v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:rules": {}
          manager: testbed
          operation: Apply
          time: "2026-12-31T10:25:28Z"
        name: clusterhub-agent
        namespace: clusterhub-agent
        uid: ae0f76de-ba40-40ec-9f50-e67b3e2782ec
      rules:
      - apiGroups:
        - ""
        resourceNames:
        - clusterhub-agent
        resources:
        - secrets
        verbs:
        - get
        - patch
      - apiGroups:
        - ""
        resourceNames:
        - clusterhub
        - clusterhub-controllers
        resources:
        - serviceaccounts/token
        verbs:
        - create
    /registry/roles/kube-system/clusterhub:
      apiVersion: rbac.authorization.k8s.io/v1
      kind: Role
      metadata:
        creationTimestamp: "2026-12-31T10:25:27Z"
        managedFields:
        - apiVersion: rbac.authorization.k8s.io/v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:rules": {}
          manager: clusterhub-register
          operation: Apply
          time: "2026-12-31T10:25:27Z"
        name: clusterhub
        namespace: kube-system
        uid: 43534707-12cb-4103-8fc2-a5bc76f062f4
      rules:
      - apiGroups:
        - ""
        resourceNames:
        - clusterhub
        resources:
        - serviceaccounts/token
        verbs:
        - create
    /registry/secrets/clusterhub-agent/clusterhub-agent:
      apiVersion: v1
      data:
        controllers: dHJ1ZQ==
        hub-ca.crt: >-
          LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJ4RENDQVVxZ0F3SUJBZ0lVSmJuSXc0d05iQmdaNGdPZWU4YUk1c1ZoTkdvd0NnWUlLb1pJemowRUF3TXcKSHpFZE1Cc0dBMVVFQXd3VVkyeDFjM1JsY21oMVlpQjBkVzV1Wld3Z1EwRXdJQmNOTnpVd01UQXhNREF3TURBdwpXaGdQTkRBNU5qQXhNREV3TURBd01EQmFNQjh4SFRBYkJnTlZCQU1NRkdOc2RYTjBaWEpvZFdJZ2RIVnVibVZzCklFTkJNSFl3RUFZSEtvWkl6ajBDQVFZRks0RUVBQ0lEWWdBRUJXb2VhQWtpOGtLYzRqQmJuaWlyNnpzZTZieTcKSVVHRHBOT095ek85Uk54aitSYWR6aUllTjdIb2gzTmtEWG5vTHZxTGY3b2FDT0VtbnErci9mdDVPcWtWTklkUwoyNXN1bm1BZ0JCUnpxV1lRM1lrekxobTVlaVdSSmJXdVZySW9vMFV3UXpBT0JnTlZIUThCQWY4RUJBTUNBZ1F3CkhRWURWUjBPQkJZRUZOUko5RW1FQStuZXJpUk5XTXlmaEx0dXc2dFVNQklHQTFVZEV3RUIvd1FJTUFZQkFmOEMKQVFBd0NnWUlLb1pJemowRUF3TURhQUF3WlFJd1pxRGZJV0Q3N0l5K3l4OG0rZGJJTGRzV1ExTWNVdEtUQlMvQwprOHhRb0NlbUxJQ3p1a3VOaUxJQWttZFg3RU1wQWpFQTl1eno0VE9sWkZnM1ZxeDJUZGF6L3VQSnMrVFR5czdKCmM2NFVEQ1JRcHovZWtUbzhUeDdUd3BWVXNJTUVYN2hzCi0tLS0tRU5EIENFUlRJRklDQVRFLS0tLS0=
        hub-url: d3M6Ly8xMjcuMC4wLjE6MzkyMTUv
        proxy-url: ""
        tls.crt: >-
          LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUNCekNDQVk2Z0F3SUJBZ0lVZmFSV29zVThZc1dMZnE2TVpsZ2k4RVcxU05nd0NnWUlLb1pJemowRUF3TXcKSHpFZE1Cc0dBMVVFQXd3VVkyeDFjM1JsY21oMVlpQjBkVzV1Wld3Z1EwRXdJQmNOTnpVd01UQXhNREF3TURBdwpXaGdQTWpBNU9UQXhNREV3TURBd01EQmFNQnN4R1RBWEJnTlZCQU1NRUdOc2RYTjBaWEpvZFdJZ1lXZGxiblF3CmRqQVFCZ2NxaGtqT1BRSUJCZ1VyZ1FRQUlnTmlBQVNuZk5EQ3phK0s0YlpnT0w4RW9EREF6TjhGUlNIWmtNc3EKTVZDeGVtNU1zTjV2aEY4cFZmWFRlOEU0TEZhMDcyTUtXVzdSR1V2ZEhNQlhwNWpqRlRveVN2d3gxUE5QZmNZUwprSmNwenRGbWtNUXNVSjVHNzVxVjJzcStNVHBXUXZtamdZd3dnWWt3Y2dZRFZSMFJCR3N3YVlablkyeDFjM1JsCmNtaDFZam92TDJGblpXNTBMMlJsWm1GMWJIUXZhbTlwYm1Wa0x6WTJZMlJtWTJRd0xUSmhOamN0TkRJMU55MDUKTVRoaUxUVXlaVEl5TVdZM1l6RmtZeTgxTlRRM056ZzFNRGd4WW1SbU5tRTRaV016TVRjME9UZGpOV0poTWpFMgpZekFUQmdOVkhTVUVEREFLQmdnckJnRUZCUWNEQWpBS0JnZ3Foa2pPUFFRREF3Tm5BREJrQWpBQkkwWExoalM4CmVYbmtOYlluS1hzS1dzRTBMVUs2dms5cmQ4UDhIR1p4a1pJSGxGRHFLU0ZWcVZEcWNMSUhlbFlDTUZQT0pBcFoKRElQdlhOYXhjSTlBenBqRWpvOE12c2xHbXM1MjBGMXFwcnI4RnExbEEvVHo0VGk4TDU3YmlhSDRnQT09Ci0tLS0tRU5EIENFUlRJRklDQVRFLS0tLS0K
        tls.key: >-
          LS0tLS1CRUdJTiBQUklWQVRFIEtFWS0tLS0tCk1JRzJBZ0VBTUJBR0J5cUdTTTQ5QWdFR0JTdUJCQUFpQklHZU1JR2JBZ0VCQkREVU1MMjZwL0tuOW9jSWZxRkgKZGZueEE2QUVEam0yVjhuZk41Y3BvSlZWc0pFUTdWdi8vRTVIUkQ3KzFCekw3R0doWkFOaUFBU25mTkRDemErSwo0YlpnT0w4RW9EREF6TjhGUlNIWmtNc3FNVkN4ZW01TXNONXZoRjhwVmZYVGU4RTRMRmEwNzJNS1dXN1JHVXZkCkhNQlhwNWpqRlRveVN2d3gxUE5QZmNZU2tKY3B6dEZta01Rc1VKNUc3NXFWMnNxK01UcFdRdms9Ci0tLS0tRU5EIFBSSVZBVEUgS0VZLS0tLS0K
        token: >-
          ZGVmYXVsdC9qb2luZWQvNjZjZGZjZDAtMmE2Ny00MjU3LTkxOGItNTJlMjIxZjdjMWRjLzY5NmQ2RUxUV29jY2RTdWd4Ui1vcGNCbmNMQ2h1MTA4RktxVmVqSnlMUzg=
      kind: Secret
      metadata:
        creationTimestamp: "2026-12-31T10:25:28Z"
        managedFields:
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:stringData":
              "f:controllers": {}
              "f:hub-ca.crt": {}
              "f:hub-url": {}
              "f:proxy-url": {}
              "f:token": {}
          manager: testbed
          operation: Apply
          time: "2026-12-31T10:25:28Z"
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:data":
              "f:tls.key": {}
          manager: clusterhub
          operation: Update
          time: "2026-12-31T10:25:28Z"
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:data":
              "f:tls.crt": {}
          manager: unknown
          operation: Update
          time: "2026-12-31T10:25:47Z"
        name: clusterhub-agent
        namespace: clusterhub-agent
        uid: a59b24d6-666d-4d1d-a350-2a5f26135bf5
      type: Opaque
    /registry/secrets/default/addons-revision-p6ff2:
      apiVersion: v1
      data:
        packed-v1.1-of-1: >-
          H4sIAAAAAAAA/8WRP0vEQBDF+/sYUyd4ttuJYiEqgmAjFpPdSW7I/mN3EpGQ7+6u5MAidsKVO+/t+81jFsDIb5QyBw8K5mtowKAgqAVmtBOVYbAG1gZG9qa8boPveXjCWJyOBM9uj66aY2JNGdb10LbtYdmJ33JeSSeS/RAbBvaVmSWxH+42NWLOnyHV35OfMpk/MB2KPl39hj2Ebp9kgqd2pCg/tEi6ah3qMfT9IzsWUMcGhFy0KFTFs0kHL8i+QEG9L8AOhxroeEjFqSp8Y2hYPxpIlAWTvATL+qtMn2mmVAr8T4VELsxkLtaipIstJw3e5JteKN2z53wqG6nj1vAboJ0tDGsCAAA=
      immutable: true
      kind: Secret
      metadata:
        creationTimestamp: "2026-12-31T10:25:28Z"
        generateName: addons-revision-
        labels:
          clusterhub.dev/revision-of: addons
        managedFields:
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:data":
              ".": {}
              "f:packed-v1.1-of-1": {}
            "f:immutable": {}
            "f:metadata":
              "f:generateName": {}
              "f:labels":
                ".": {}
                "f:clusterhub.dev/revision-of": {}
              "f:ownerReferences":
                ".": {}
                "k:{\"uid\":\"e4e465e9-9c6a-4da7-bf1c-193fd4527915\"}": {}
            "f:type": {}
          manager: clusterhub
          operation: Update
          time: "2026-12-31T10:25:28Z"
        name: addons-revision-p6ff2
        namespace: default
        ownerReferences:
        - apiVersion: clusterhub.dev/v1alpha1
          kind: ManifestSet
          name: addons
          uid: e4e465e9-9c6a-4da7-bf1c-193fd4527915
        uid: b3e425db-58ec-4040-bbbb-06d7c83f40d4
      type: clusterhub.dev/manifests
    /registry/secrets/default/addons-revision-r4zwx:
      apiVersion: v1
      data:
        packed-v1.1-of-1: >-
          H4sIAAAAAAAA/8WRQUvEMBCF7/sz5tzies1NFA+iIghexMM0nXaHNpOQTLtI6X83kS54qDfBY+a9vC8vswAGfqOY2AsYmK+hghYVwSww4zhRHgqdYa1gYGnz6dZLx/0Thux0pHhxC7piDpEtJVjXQ13Xh2Unfst5JRtJ90NG37MUZtLI0t9tasCUzj6W25NMidpfMA2qPV39hD34Zp/UeqF6oKDftEC2aA3awXfdIztWMMcKlFwYUamIF5P1osiSoWDeF2CHfQl03MfsNAW+MSysHxVESopRX/zI9jNPn2mmmAv8TYVIzs/lQ/6pRU7XMa/US5tuOqV4z8LplF9kjlvDL8WqsT1rAgAA
      immutable: true
      kind: Secret
      metadata:
        creationTimestamp: "2026-12-31T10:25:30Z"
        generateName: addons-revision-
        labels:
          clusterhub.dev/revision-of: addons
        managedFields:
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:data":
              ".": {}
              "f:packed-v1.1-of-1": {}
            "f:immutable": {}
            "f:metadata":
              "f:generateName": {}
              "f:labels":
                ".": {}
                "f:clusterhub.dev/revision-of": {}
              "f:ownerReferences":
                ".": {}
                "k:{\"uid\":\"e4e465e9-9c6a-4da7-bf1c-193fd4527915\"}": {}
            "f:type": {}
          manager: clusterhub
          operation: Update
          time: "2026-12-31T10:25:30Z"
        name: addons-revision-r4zwx
        namespace: default
        ownerReferences:
        - apiVersion: clusterhub.dev/v1alpha1
          kind: ManifestSet
          name: addons
          uid: e4e465e9-9c6a-4da7-bf1c-193fd4527915
        uid: cb0c903b-f424-4b91-856c-8e7a8d11c81c
      type: clusterhub.dev/manifests
    /registry/secrets/default/addons-source-kxt8c:
      apiVersion: v1
      data:
        packed-v1.1-of-1: >-
          H4sIAAAAAAAA/y2LsQqAMAwFdz/jzXZwdfYPBPdggwQ1labVofTfreB2x3EFdMnC0SQoRtwDeuyivvHMa+TU/OREnhJhLFA6ubUjbKKoPSxF0W3660VmT4jfnTUbe9TaOee6F2+e/phnAAAA
      immutable: true
      kind: Secret
      metadata:
        creationTimestamp: "2026-12-31T10:25:30Z"
        generateName: addons-source-
        labels:
          clusterhub.dev/source-of: addons
        managedFields:
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:data":
              ".": {}
              "f:packed-v1.1-of-1": {}
            "f:immutable": {}
            "f:metadata":
              "f:generateName": {}
              "f:labels":
                ".": {}
                "f:clusterhub.dev/source-of": {}
              "f:ownerReferences":
                ".": {}
                "k:{\"uid\":\"e4e465e9-9c6a-4da7-bf1c-193fd4527915\"}": {}
            "f:type": {}
          manager: clusterhub
          operation: Update
          time: "2026-12-31T10:25:30Z"
        name: addons-source-kxt8c
        namespace: default
        ownerReferences:
        - apiVersion: clusterhub.dev/v1alpha1
          kind: ManifestSet
          name: addons
          uid: e4e465e9-9c6a-4da7-bf1c-193fd4527915
        uid: d100b0f7-355d-4cd4-99e4-88094237d4ed
      type: clusterhub.dev/manifests
    /registry/secrets/default/clusterhub-tunnel-ca:
      apiVersion: v1
      data:
        tls.crt: >-
          LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJ4RENDQVVxZ0F3SUJBZ0lVSmJuSXc0d05iQmdaNGdPZWU4YUk1c1ZoTkdvd0NnWUlLb1pJemowRUF3TXcKSHpFZE1Cc0dBMVVFQXd3VVkyeDFjM1JsY21oMVlpQjBkVzV1Wld3Z1EwRXdJQmNOTnpVd01UQXhNREF3TURBdwpXaGdQTkRBNU5qQXhNREV3TURBd01EQmFNQjh4SFRBYkJnTlZCQU1NRkdOc2RYTjBaWEpvZFdJZ2RIVnVibVZzCklFTkJNSFl3RUFZSEtvWkl6ajBDQVFZRks0RUVBQ0lEWWdBRUJXb2VhQWtpOGtLYzRqQmJuaWlyNnpzZTZieTcKSVVHRHBOT095ek85Uk54aitSYWR6aUllTjdIb2gzTmtEWG5vTHZxTGY3b2FDT0VtbnErci9mdDVPcWtWTklkUwoyNXN1bm1BZ0JCUnpxV1lRM1lrekxobTVlaVdSSmJXdVZySW9vMFV3UXpBT0JnTlZIUThCQWY4RUJBTUNBZ1F3CkhRWURWUjBPQkJZRUZOUko5RW1FQStuZXJpUk5XTXlmaEx0dXc2dFVNQklHQTFVZEV3RUIvd1FJTUFZQkFmOEMKQVFBd0NnWUlLb1pJemowRUF3TURhQUF3WlFJd1pxRGZJV0Q3N0l5K3l4OG0rZGJJTGRzV1ExTWNVdEtUQlMvQwprOHhRb0NlbUxJQ3p1a3VOaUxJQWttZFg3RU1wQWpFQTl1eno0VE9sWkZnM1ZxeDJUZGF6L3VQSnMrVFR5czdKCmM2NFVEQ1JRcHovZWtUbzhUeDdUd3BWVXNJTUVYN2hzCi0tLS0tRU5EIENFUlRJRklDQVRFLS0tLS0K
        tls.key: >-
          LS0tLS1CRUdJTiBQUklWQVRFIEtFWS0tLS0tCk1JRzJBZ0VBTUJBR0J5cUdTTTQ5QWdFR0JTdUJCQUFpQklHZU1JR2JBZ0VCQkRCdVRDc0hPYTZ3YTQ0VE1FeHUKcjFUOGo2WW4zaEdWcjdqeVFhR1M5SUhpQm5pZ2Z2N0svRkZTOVFOUThyYnpldEtoWkFOaUFBUUZhaDVvQ1NMeQpRcHppTUZ1ZUtLdnJPeDdwdkxzaFFZT2swNDdMTTcxRTNHUDVGcDNPSWg0M3NlaUhjMlFOZWVndStvdC91aG9JCjRTYWVyNnY5KzNrNnFSVTBoMUxibXk2ZVlDQUVGSE9wWmhEZGlUTXVHYmw2SlpFbHRhNVdzaWc9Ci0tLS0tRU5EIFBSSVZBVEUgS0VZLS0tLS0K
      kind: Secret
      metadata:
        creationTimestamp: "2026-12-31T10:25:27Z"
        labels:
          clusterhub.dev/hub: clusterhub
        managedFields:
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:data":
              ".": {}
              "f:tls.crt": {}
              "f:tls.key": {}
            "f:metadata":
              "f:labels":
                ".": {}
                "f:clusterhub.dev/hub": {}
            "f:type": {}
          manager: clusterhub
          operation: Update
          time: "2026-12-31T10:25:27Z"
        name: clusterhub-tunnel-ca
        namespace: default
        uid: 616a4467-3500-4bfe-8c99-14c7eb6c3de6
      type: kubernetes.io/tls
    /registry/secrets/default/joined-argocd:
      apiVersion: v1
      data:
        config: >-
          eyJiZWFyZXJUb2tlbiI6ImV5SmhiR2NpT2lKRlV6STFOaUlzSW10cFpDSTZJa3BIWkZCclVtcDFVMDFrTUZSTWVsWnpiekZTVkhkMlNrMXhibkJLYUZkTWMyRk5kemxXZWpsYU5tTWlmUS5leUpoZFdRaU9sc2lhSFIwY0hNNkx5OTBaWE4wWW1Wa0xtbHVkbUZzYVdRaVhTd2laWGh3SWpveE56azVNekUzTlRJNExDSnBZWFFpT2pFM09UZzNNVEkzTWpnc0ltbHpjeUk2SW1oMGRIQnpPaTh2ZEdWemRHSmxaQzVwYm5aaGJHbGtJaXdpYW5ScElqb2lNRFkwWVdFMVpXVXRabVl4WmkwME5UZ3dMVGxqTldZdE1XTTBZakEwTWpFNVpqRTJJaXdpYTNWaVpYSnVaWFJsY3k1cGJ5STZleUp1WVcxbGMzQmhZMlVpT2lKamJIVnpkR1Z5YUhWaUxXRm5aVzUwSWl3aWMyVnlkbWxqWldGalkyOTFiblFpT25zaWJtRnRaU0k2SW1Oc2RYTjBaWEpvZFdJdFkyOXVkSEp2Ykd4bGNuTWlMQ0oxYVdRaU9pSTNaREZpWXpVeVppMDRPRFV5TFRSaVpqWXRPVEZpTWkwd1pqaG1ZamxsWlRnME5EUWlmWDBzSW01aVppSTZNVGM1T0RjeE1qY3lPQ3dpYzNWaUlqb2ljM2x6ZEdWdE9uTmxjblpwWTJWaFkyTnZkVzUwT21Oc2RYTjBaWEpvZFdJdFlXZGxiblE2WTJ4MWMzUmxjbWgxWWkxamIyNTBjbTlzYkdWeWN5SjkudHNERjBGMmxXMGN4T3dBM3g1LWJxbkRZUmJTZjN5bEk2a3AtM0VZcHZjX3FUTDNMcHhVSEhkSzBlYldNRjJjWkdNZS1nS1JSQjlZNW5lV3JLbHpYZEEiLCJ0bHNDbGllbnRDb25maWciOnsiY2FEYXRhIjoiTFMwdExTMUNSVWRKVGlCRFJWSlVTVVpKUTBGVVJTMHRMUzB0Q2sxSlNVSlhWRU5EUVZGRFowRjNTVUpCWjBsVlpGSlRja0ZJTlhFMVptOVdXRU4wVW01dlIybzVXVWxQUzJSUmQwTm5XVWxMYjFwSmVtb3dSVUYzU1hjS1JXcEZVVTFCTkVkQk1WVkZRWGQzU0dSSFZucGtSMHBzV2tSQlowWjNNRE5PVkVGNFRVUkZkMDFFUVhkTlJFSmhSMEU0TUUxRWF6Sk5SRVYzVFZSQmR3cE5SRUYzVFVadmQwVnFSVkZOUVRSSFFURlZSVUYzZDBoa1IxWjZaRWRLYkZwRVFscE5RazFIUW5seFIxTk5ORGxCWjBWSFEwTnhSMU5OTkRsQmQwVklDa0V3U1VGQ1JqSkpPV2RaTkVWV2FsRnFTa3h6VUVsVGRIaENhbTF4V2s1aFZXNURWRkZHVTJOcVdUSm9UMWxZU2tWV1VsVmhlRUpKVGs5eVpGb3laVzBLTnpSU1IwRk9kRVl4YmtzNE1EZHBWVGRIYWtob1oyNVZiak5EYWsxcVFYZE5RakJIUVRGVlpFUm5VVmRDUWxGUWIycDVaMWh2Y1ZSQk1VbG5hMmRtTndwd1NYcEtlRUZPVTNkcVFWQkNaMDVXU0ZKTlFrRm1PRVZDVkVGRVFWRklMMDFCYjBkRFEzRkhVMDAwT1VKQlRVTkJNR05CVFVWUlEwbERaWEJwYms0MENrNVRXVmxZV2xsalZHbE5jbkp3T1hKVVlWWkJOVUp2Y1doblJFTnpOMHMzYUhkTE5rRnBRVFpGWVRob1psQmtSbkpxY25GbU1FWjJkVnBFTTB0elEyTUtjRWRSTTBJM1RYUXpZVTAyZFdaM1FYWm5QVDBLTFMwdExTMUZUa1FnUTBWU1ZFbEdTVU5CVkVVdExTMHRMUW89Iiwic2VydmVyTmFtZSI6IjEyNy4wLjAuMSJ9fQ==
        name: am9pbmVk
        server: aHR0cHM6Ly9qb2luZWQuZGVmYXVsdC5jbHVzdGVyaHViLmNsdXN0ZXJodWIuaW52YWxpZA==
      kind: Secret
      metadata:
        annotations:
          clusterhub.dev/contents-sha256: 7dc85eb048af906f0092b539efe7d185
          clusterhub.dev/owner: clusterhub/default/joined
          clusterhub.dev/renew-after: "2099-01-01T00:00:00Z"
        creationTimestamp: "2026-12-31T10:25:28Z"
        labels:
          argocd.argoproj.io/secret-type: cluster
          clusterhub.dev/hub: clusterhub
          clusterhub.dev/published-by: clusterhub
        managedFields:
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:data":
              ".": {}
              "f:config": {}
              "f:name": {}
              "f:server": {}
            "f:metadata":
              "f:annotations":
                ".": {}
                "f:clusterhub.dev/contents-sha256": {}
                "f:clusterhub.dev/owner": {}
              "f:labels":
                ".": {}
                "f:argocd.argoproj.io/secret-type": {}
                "f:clusterhub.dev/hub": {}
                "f:clusterhub.dev/published-by": {}
              "f:ownerReferences":
                ".": {}
                "k:{\"uid\":\"66cdfcd0-2a67-4257-918b-52e221f7c1dc\"}": {}
            "f:type": {}
          manager: clusterhub
          operation: Update
          time: "2026-12-31T10:25:28Z"
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:metadata":
              "f:annotations":
                "f:clusterhub.dev/renew-after": {}
          manager: unknown
          operation: Update
          time: "2026-12-31T10:25:47Z"
        name: joined-argocd
        namespace: default
        ownerReferences:
        - apiVersion: clusterhub.dev/v1alpha1
          kind: WorkloadCluster
          name: joined
          uid: 66cdfcd0-2a67-4257-918b-52e221f7c1dc
        uid: 01d67696-c007-405f-9059-34bd0c91c0b0
      type: Opaque
    /registry/secrets/default/joined-join:
      apiVersion: v1
      data:
        expires: MjAyNy0wMS0wMVQxMDoyNToyOC40NTk5NTU4Nzha
        token-digest: NTU0Nzc4NTA4MWJkZjZhOGVjMzE3NDk3YzViYTIxNmM=
      kind: Secret
      metadata:
        annotations:
          clusterhub.dev/written-for: joined
        creationTimestamp: "2026-12-31T10:25:28Z"
        managedFields:
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:data":
              ".": {}
              "f:expires": {}
              "f:token-digest": {}
            "f:metadata":
              "f:annotations":
                ".": {}
                "f:clusterhub.dev/written-for": {}
              "f:ownerReferences":
                ".": {}
                "k:{\"uid\":\"66cdfcd0-2a67-4257-918b-52e221f7c1dc\"}": {}
            "f:type": {}
          manager: clusterhub
          operation: Update
          time: "2026-12-31T10:25:28Z"
        name: joined-join
        namespace: default
        ownerReferences:
        - apiVersion: clusterhub.dev/v1alpha1
          kind: WorkloadCluster
          name: joined
          uid: 66cdfcd0-2a67-4257-918b-52e221f7c1dc
        uid: ed366ace-e4de-4738-a222-1840583ef574
      type: Opaque
    /registry/secrets/default/joined-kubeconfig:
      apiVersion: v1
      data:
        value: >-
          eyJhcGlWZXJzaW9uIjoidjEiLCJjbHVzdGVycyI6W3siY2x1c3RlciI6eyJjZXJ0aWZpY2F0ZS1hdXRob3JpdHktZGF0YSI6IkxTMHRMUzFDUlVkSlRpQkRSVkpVU1VaSlEwRlVSUzB0TFMwdENrMUpTVUpYVkVORFFWRkRaMEYzU1VKQlowbFZaRkpUY2tGSU5YRTFabTlXV0VOMFVtNXZSMm81V1VsUFMyUlJkME5uV1VsTGIxcEplbW93UlVGM1NYY0tSV3BGVVUxQk5FZEJNVlZGUVhkM1NHUkhWbnBrUjBwc1drUkJaMFozTUROT1ZFRjRUVVJGZDAxRVFYZE5SRUpoUjBFNE1FMUVhekpOUkVWM1RWUkJkd3BOUkVGM1RVWnZkMFZxUlZGTlFUUkhRVEZWUlVGM2QwaGtSMVo2WkVkS2JGcEVRbHBOUWsxSFFubHhSMU5OTkRsQlowVkhRME54UjFOTk5EbEJkMFZJQ2tFd1NVRkNSakpKT1dkWk5FVldhbEZxU2t4elVFbFRkSGhDYW0xeFdrNWhWVzVEVkZGR1UyTnFXVEpvVDFsWVNrVldVbFZoZUVKSlRrOXlaRm95WlcwS056UlNSMEZPZEVZeGJrczRNRGRwVlRkSGFraG9aMjVWYmpORGFrMXFRWGROUWpCSFFURlZaRVJuVVZkQ1FsRlFiMnA1WjFodmNWUkJNVWxuYTJkbU53cHdTWHBLZUVGT1UzZHFRVkJDWjA1V1NGSk5Ra0ZtT0VWQ1ZFRkVRVkZJTDAxQmIwZERRM0ZIVTAwME9VSkJUVU5CTUdOQlRVVlJRMGxEWlhCcGJrNDBDazVUV1ZsWVdsbGpWR2xOY25Kd09YSlVZVlpCTlVKdmNXaG5SRU56TjBzM2FIZExOa0ZwUVRaRllUaG9abEJrUm5KcWNuRm1NRVoyZFZwRU0wdHpRMk1LY0VkUk0wSTNUWFF6WVUwMmRXWjNRWFpuUFQwS0xTMHRMUzFGVGtRZ1EwVlNWRWxHU1VOQlZFVXRMUzB0TFFvPSIsInNlcnZlciI6Imh0dHBzOi8vam9pbmVkLmRlZmF1bHQuY2x1c3Rlcmh1Yi5jbHVzdGVyaHViLmludmFsaWQiLCJ0bHMtc2VydmVyLW5hbWUiOiIxMjcuMC4wLjEifSwibmFtZSI6ImRlZmF1bHQifV0sImNvbnRleHRzIjpbeyJjb250ZXh0Ijp7ImNsdXN0ZXIiOiJkZWZhdWx0IiwidXNlciI6ImRlZmF1bHQifSwibmFtZSI6ImRlZmF1bHQifV0sImN1cnJlbnQtY29udGV4dCI6ImRlZmF1bHQiLCJraW5kIjoiQ29uZmlnIiwidXNlcnMiOlt7Im5hbWUiOiJkZWZhdWx0IiwidXNlciI6eyJ0b2tlbiI6ImV5SmhiR2NpT2lKRlV6STFOaUlzSW10cFpDSTZJa3BIWkZCclVtcDFVMDFrTUZSTWVsWnpiekZTVkhkMlNrMXhibkJLYUZkTWMyRk5kemxXZWpsYU5tTWlmUS5leUpoZFdRaU9sc2lhSFIwY0hNNkx5OTBaWE4wWW1Wa0xtbHVkbUZzYVdRaVhTd2laWGh3SWpveE56azVNekUzTlRJNExDSnBZWFFpT2pFM09UZzNNVEkzTWpnc0ltbHpjeUk2SW1oMGRIQnpPaTh2ZEdWemRHSmxaQzVwYm5aaGJHbGtJaXdpYW5ScElqb2lNRFkwWVdFMVpXVXRabVl4WmkwME5UZ3dMVGxqTldZdE1XTTBZakEwTWpFNVpqRTJJaXdpYTNWaVpYSnVaWFJsY3k1cGJ5STZleUp1WVcxbGMzQmhZMlVpT2lKamJIVnpkR1Z5YUhWaUxXRm5aVzUwSWl3aWMyVnlkbWxqWldGalkyOTFiblFpT25zaWJtRnRaU0k2SW1Oc2RYTjBaWEpvZFdJdFkyOXVkSEp2Ykd4bGNuTWlMQ0oxYVdRaU9pSTNaREZpWXpVeVppMDRPRFV5TFRSaVpqWXRPVEZpTWkwd1pqaG1ZamxsWlRnME5EUWlmWDBzSW01aVppSTZNVGM1T0RjeE1qY3lPQ3dpYzNWaUlqb2ljM2x6ZEdWdE9uTmxjblpwWTJWaFkyTnZkVzUwT21Oc2RYTjBaWEpvZFdJdFlXZGxiblE2WTJ4MWMzUmxjbWgxWWkxamIyNTBjbTlzYkdWeWN5SjkudHNERjBGMmxXMGN4T3dBM3g1LWJxbkRZUmJTZjN5bEk2a3AtM0VZcHZjX3FUTDNMcHhVSEhkSzBlYldNRjJjWkdNZS1nS1JSQjlZNW5lV3JLbHpYZEEifX1dfQ==
      kind: Secret
      metadata:
        annotations:
          clusterhub.dev/contents-sha256: 7dc85eb048af906f0092b539efe7d185
          clusterhub.dev/owner: clusterhub/default/joined
          clusterhub.dev/renew-after: "2099-01-01T00:00:00Z"
        creationTimestamp: "2026-12-31T10:25:28Z"
        labels:
          clusterhub.dev/hub: clusterhub
          clusterhub.dev/published-by: clusterhub
        managedFields:
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:data":
              ".": {}
              "f:value": {}
            "f:metadata":
              "f:annotations":
                ".": {}
                "f:clusterhub.dev/contents-sha256": {}
                "f:clusterhub.dev/owner": {}
              "f:labels":
                ".": {}
                "f:clusterhub.dev/hub": {}
                "f:clusterhub.dev/published-by": {}
              "f:ownerReferences":
                ".": {}
                "k:{\"uid\":\"66cdfcd0-2a67-4257-918b-52e221f7c1dc\"}": {}
            "f:type": {}
          manager: clusterhub
          operation: Update
          time: "2026-12-31T10:25:28Z"
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:metadata":
              "f:annotations":
                "f:clusterhub.dev/renew-after": {}
          manager: unknown
          operation: Update
          time: "2026-12-31T10:25:47Z"
        name: joined-kubeconfig
        namespace: default
        ownerReferences:
        - apiVersion: clusterhub.dev/v1alpha1
          kind: WorkloadCluster
          name: joined
          uid: 66cdfcd0-2a67-4257-918b-52e221f7c1dc
        uid: 6a32c482-c661-44a0-a18d-e2526b568a3d
      type: Opaque
    /registry/secrets/default/login:
      apiVersion: v1
      data:
        password: dW51c2Vk
      kind: Secret
      metadata:
        annotations:
          clusterhub.dev/digest: f8c34f462bf792f7
          clusterhub.dev/owner: clusterhub/default/registered/addons
        creationTimestamp: "2026-12-31T10:25:29Z"
        labels:
          clusterhub.dev/hub: clusterhub
          clusterhub.dev/set: addons
        managedFields:
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:data":
              "f:password": {}
            "f:metadata":
              "f:annotations":
                "f:clusterhub.dev/digest": {}
                "f:clusterhub.dev/owner": {}
              "f:labels":
                "f:clusterhub.dev/hub": {}
                "f:clusterhub.dev/set": {}
          manager: clusterhub-addons
          operation: Apply
          time: "2026-12-31T10:25:29Z"
        name: login
        namespace: default
        uid: 0faf4544-7ac3-4038-91cb-730cb6451acb
      type: Opaque
    /registry/secrets/default/registered-credentials:
      apiVersion: v1
      data:
        value: >-
          eyJhcGlWZXJzaW9uIjoidjEiLCJjbHVzdGVycyI6W3siY2x1c3RlciI6eyJjZXJ0aWZpY2F0ZS1hdXRob3JpdHktZGF0YSI6IkxTMHRMUzFDUlVkSlRpQkRSVkpVU1VaSlEwRlVSUzB0TFMwdENrMUpTVUpYVkVORFFWRkRaMEYzU1VKQlowbFZaRkpUY2tGSU5YRTFabTlXV0VOMFVtNXZSMm81V1VsUFMyUlJkME5uV1VsTGIxcEplbW93UlVGM1NYY0tSV3BGVVUxQk5FZEJNVlZGUVhkM1NHUkhWbnBrUjBwc1drUkJaMFozTUROT1ZFRjRUVVJGZDAxRVFYZE5SRUpoUjBFNE1FMUVhekpOUkVWM1RWUkJkd3BOUkVGM1RVWnZkMFZxUlZGTlFUUkhRVEZWUlVGM2QwaGtSMVo2WkVkS2JGcEVRbHBOUWsxSFFubHhSMU5OTkRsQlowVkhRME54UjFOTk5EbEJkMFZJQ2tFd1NVRkNSakpKT1dkWk5FVldhbEZxU2t4elVFbFRkSGhDYW0xeFdrNWhWVzVEVkZGR1UyTnFXVEpvVDFsWVNrVldVbFZoZUVKSlRrOXlaRm95WlcwS056UlNSMEZPZEVZeGJrczRNRGRwVlRkSGFraG9aMjVWYmpORGFrMXFRWGROUWpCSFFURlZaRVJuVVZkQ1FsRlFiMnA1WjFodmNWUkJNVWxuYTJkbU53cHdTWHBLZUVGT1UzZHFRVkJDWjA1V1NGSk5Ra0ZtT0VWQ1ZFRkVRVkZJTDAxQmIwZERRM0ZIVTAwME9VSkJUVU5CTUdOQlRVVlJRMGxEWlhCcGJrNDBDazVUV1ZsWVdsbGpWR2xOY25Kd09YSlVZVlpCTlVKdmNXaG5SRU56TjBzM2FIZExOa0ZwUVRaRllUaG9abEJrUm5KcWNuRm1NRVoyZFZwRU0wdHpRMk1LY0VkUk0wSTNUWFF6WVUwMmRXWjNRWFpuUFQwS0xTMHRMUzFGVGtRZ1EwVlNWRWxHU1VOQlZFVXRMUzB0TFFvPSIsInNlcnZlciI6Imh0dHBzOi8vcmVnaXN0ZXJlZC5pbnZhbGlkIiwidGxzLXNlcnZlci1uYW1lIjoibG9jYWxob3N0In0sIm5hbWUiOiJkZWZhdWx0In1dLCJjb250ZXh0cyI6W3siY29udGV4dCI6eyJjbHVzdGVyIjoiZGVmYXVsdCIsInVzZXIiOiJkZWZhdWx0In0sIm5hbWUiOiJkZWZhdWx0In1dLCJjdXJyZW50LWNvbnRleHQiOiJkZWZhdWx0Iiwia2luZCI6IkNvbmZpZyIsInVzZXJzIjpbeyJuYW1lIjoiZGVmYXVsdCIsInVzZXIiOnsidG9rZW4iOiJleUpoYkdjaU9pSkZVekkxTmlJc0ltdHBaQ0k2SWtwSFpGQnJVbXAxVTAxa01GUk1lbFp6YnpGU1ZIZDJTazF4Ym5CS2FGZE1jMkZOZHpsV2VqbGFObU1pZlEuZXlKaGRXUWlPbHNpYUhSMGNITTZMeTkwWlhOMFltVmtMbWx1ZG1Gc2FXUWlYU3dpWlhod0lqb3hPREEyTkRnNE56STNMQ0pwWVhRaU9qRTNPVGczTVRJM01qY3NJbWx6Y3lJNkltaDBkSEJ6T2k4dmRHVnpkR0psWkM1cGJuWmhiR2xrSWl3aWFuUnBJam9pTUdGak5XSTVaVFl0WmpObFpTMDBaVEF3TFRobVpEWXRNRFkzWmpZek9USmhOV05sSWl3aWEzVmlaWEp1WlhSbGN5NXBieUk2ZXlKdVlXMWxjM0JoWTJVaU9pSnJkV0psTFhONWMzUmxiU0lzSW5ObGNuWnBZMlZoWTJOdmRXNTBJanA3SW01aGJXVWlPaUpqYkhWemRHVnlhSFZpSWl3aWRXbGtJam9pT0RsbU1UUXpPR0V0T1RjelpDMDBPVEk1TFRsbE1Ua3RaREV5TW1ZNE9EazJPVEE1SW4xOUxDSnVZbVlpT2pFM09UZzNNVEkzTWpjc0luTjFZaUk2SW5ONWMzUmxiVHB6WlhKMmFXTmxZV05qYjNWdWREcHJkV0psTFhONWMzUmxiVHBqYkhWemRHVnlhSFZpSW4wLmU4TDBfaTdyd01hT3VMbDJ1ZnF4VFQxUHF2RW5qSmVPNmUtRndlSzBmSUxGSXlnMWdNZXY4OHNLcDJrNTRrS3pWa3lyYUJhcVdfZ09WSmFkSGFzbUJRIn19XX0=
      kind: Secret
      metadata:
        annotations:
          clusterhub.dev/written-for: registered
        creationTimestamp: "2026-12-31T10:25:27Z"
        managedFields:
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:data":
              ".": {}
              "f:value": {}
            "f:metadata":
              "f:annotations":
                ".": {}
                "f:clusterhub.dev/written-for": {}
              "f:ownerReferences":
                ".": {}
                "k:{\"uid\":\"224a564a-b2dd-444d-92c5-2e4237b5618f\"}": {}
            "f:type": {}
          manager: clusterhub
          operation: Update
          time: "2026-12-31T10:25:27Z"
        name: registered-credentials
        namespace: default
        ownerReferences:
        - apiVersion: clusterhub.dev/v1alpha1
          kind: WorkloadCluster
          name: registered
          uid: 224a564a-b2dd-444d-92c5-2e4237b5618f
        uid: 3bc1d507-bb75-4101-a8ed-e2c205471e8f
      type: Opaque
    /registry/secrets/default/registered-renewed-token:
      apiVersion: v1
      data:
        source-sha256: Y2Y3Y2Q4ZmQ4ZmRjODZhMThkMzFiNzE5MzU5YjA5ZDU=
        token: >-
          ZXlKaGJHY2lPaUpGVXpJMU5pSXNJbXRwWkNJNklrcEhaRkJyVW1wMVUwMWtNRlJNZWxaemJ6RlNWSGQyU2sxeGJuQkthRmRNYzJGTmR6bFdlamxhTm1NaWZRLmV5SmhkV1FpT2xzaWFIUjBjSE02THk5MFpYTjBZbVZrTG1sdWRtRnNhV1FpWFN3aVpYaHdJam8xT0RrNE16a3lOelEzTENKcFlYUWlPakUzT1RnM01USTNORGNzSW1semN5STZJbWgwZEhCek9pOHZkR1Z6ZEdKbFpDNXBiblpoYkdsa0lpd2lhblJwSWpvaU5tRXlOMkZoWkdJdE9EZGpOaTAwWVdSakxXSTJNakl0TmpRek1HWmhZbVZrTm1JMklpd2lhM1ZpWlhKdVpYUmxjeTVwYnlJNmV5SnVZVzFsYzNCaFkyVWlPaUpyZFdKbExYTjVjM1JsYlNJc0luTmxjblpwWTJWaFkyTnZkVzUwSWpwN0ltNWhiV1VpT2lKamJIVnpkR1Z5YUhWaUlpd2lkV2xrSWpvaU9EbG1NVFF6T0dFdE9UY3paQzAwT1RJNUxUbGxNVGt0WkRFeU1tWTRPRGsyT1RBNUluMTlMQ0p1WW1ZaU9qRTNPVGczTVRJM05EY3NJbk4xWWlJNkluTjVjM1JsYlRwelpYSjJhV05sWVdOamIzVnVkRHByZFdKbExYTjVjM1JsYlRwamJIVnpkR1Z5YUhWaUluMC5xQmdFXzhBTWF4OUJtNHRiYlBwalNiR0dPYmVTY3g4eW90UmNFdEg0M2JVY29FVXhTV0tacVhwQkM2NlRwMTBYS0hZdlhTZ082OHRYb1ZKWXUwMEdNZw==
      kind: Secret
      metadata:
        annotations:
          clusterhub.dev/owner: clusterhub/default/registered
        creationTimestamp: "2026-12-31T10:25:27Z"
        labels:
          clusterhub.dev/hub: clusterhub
        managedFields:
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:data":
              ".": {}
              "f:source-sha256": {}
            "f:metadata":
              "f:annotations":
                ".": {}
                "f:clusterhub.dev/owner": {}
              "f:labels":
                ".": {}
                "f:clusterhub.dev/hub": {}
              "f:ownerReferences":
                ".": {}
                "k:{\"uid\":\"224a564a-b2dd-444d-92c5-2e4237b5618f\"}": {}
            "f:type": {}
          manager: clusterhub
          operation: Update
          time: "2026-12-31T10:25:35Z"
        - apiVersion: v1
          fieldsType: FieldsV1
          fieldsV1:
            "f:data":
              "f:token": {}
          manager: unknown
          operation: Update
          time: "2026-12-31T10:25:47Z"
        name: registered-renewed-token
        namespace: default
        ownerReferences:
        - apiVersion: clusterhub.dev/v1alpha1
          kind: WorkloadCluster
          name: registered
          uid: 224a564a-b2dd-444d-92c5-2e4237b5618f
        uid: fab280f6-d7cc-4446-9aa8-9df2d7c4409d
      type: Opaque
    /registry/serviceaccounts/clusterhub-agent/clusterhub:
      apiVersion: v1
      kind: ServiceAccount
      metadata:
        creationTimestamp: "2026-12-31T10:25:28Z"
        name: clusterhub
        namespace: clusterhub-agent
        uid: 84504b59-5ac0-4e49-b721-fcad97d9fd50
    /registry/serviceaccounts/clusterhub-agent/clusterhub-agent:
      apiVersion: v1
      kind: ServiceAccount
      metadata:
        creationTimestamp: "2026-12-31T10:25:28Z"
        name: clusterhub-agent
        namespace: clusterhub-agent
        uid: d9234b58-1b40-4adc-9043-f41d5eba3490
    /registry/serviceaccounts/clusterhub-agent/clusterhub-controllers:
      apiVersion: v1
      kind: ServiceAccount
      metadata:
        creationTimestamp: "2026-12-31T10:25:28Z"
        name: clusterhub-controllers
        namespace: clusterhub-agent
        uid: 7d1bc52f-8852-4bf6-91b2-0f8fb9ee8444
    /registry/serviceaccounts/kube-system/clusterhub:
      apiVersion: v1
      kind: ServiceAccount
      metadata:
        creationTimestamp: "2026-12-31T10:25:27Z"
        name: clusterhub
        namespace: kube-system
        uid: 89f1438a-973d-4929-9e19-d122f8896909
