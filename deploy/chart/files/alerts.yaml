# A cluster's series move to another pod with each restart or handover of the hub, and are missing in between. So each
# rule drops the pod's labels, and looks back three minutes for what is missing.
groups:
  - name: clusterhub
    rules:
      # In planned downtime now, or when its series were last there.
      - record: clusterhub:cluster_expected_offline
        expr: >-
          (max by (cluster_namespace, cluster_name) (clusterhub_cluster_expected_offline)
          or max by (cluster_namespace, cluster_name) (last_over_time(clusterhub_cluster_expected_offline[3m]))) == 1
      # The hub could not see it by a fault of its own, now or a moment ago.
      - record: clusterhub:cluster_unobserved
        expr: max by (cluster_namespace, cluster_name) (max_over_time(clusterhub_cluster_reason{reason="HubFault"}[3m]))
      # Down when it was last judged. `Connecting` is no verdict.
      - record: clusterhub:cluster_down
        expr: >-
          max by (cluster_namespace, cluster_name, state)
          (max_over_time(clusterhub_cluster_state{state="Unreachable"}[3m])) == 1
          unless on (cluster_namespace, cluster_name) clusterhub:cluster_expected_offline
          unless on (cluster_namespace, cluster_name) clusterhub:cluster_unobserved
          unless on (cluster_namespace, cluster_name)
          clusterhub_cluster_state{state=~"Healthy|Degraded|Suspended|Invalid"} == 1
      - alert: ClusterUnreachable
        expr: max by (cluster_namespace, cluster_name) (clusterhub:cluster_down)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} cannot be reached"
          runbook_url: docs/troubleshooting.md#clusterunreachable
      - alert: ManyClustersUnreachable
        expr: >-
          count(clusterhub:cluster_down{state="Unreachable"}) >= 3
          and count(clusterhub:cluster_down{state="Unreachable"}) > 0.25 * count(
          group by (cluster_namespace, cluster_name) (last_over_time(clusterhub_cluster_state{state="Unreachable"}[3m])))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} clusters are unreachable at once"
          runbook_url: docs/troubleshooting.md#manyclustersunreachable
      - alert: ClusterInvalid
        expr: >-
          max by (cluster_namespace, cluster_name) (max_over_time(clusterhub_cluster_state{state="Invalid"}[3m])) == 1
          unless on (cluster_namespace, cluster_name)
          clusterhub_cluster_state{state=~"Healthy|Degraded|Suspended|Unreachable"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The hub cannot use the registration of {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }}"
          runbook_url: docs/troubleshooting.md#clusterinvalid
      - alert: ClusterDegraded
        expr: >-
          max by (cluster_namespace, cluster_name) (max_over_time(clusterhub_cluster_state{state="Degraded"}[3m])) == 1
          unless on (cluster_namespace, cluster_name) clusterhub:cluster_expected_offline
          unless on (cluster_namespace, cluster_name)
          clusterhub_cluster_state{state=~"Healthy|Suspended|Unreachable|Invalid"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} has been degraded for half an hour"
          runbook_url: docs/troubleshooting.md#clusterdegraded
      - alert: ClusterFlapping
        # A site that is switched off and on in its window must not page once that has closed.
        expr: >-
          sum by (cluster_namespace, cluster_name) (changes(clusterhub_cluster_state{state="Unreachable"}[30m])) >= 6
          unless on (cluster_namespace, cluster_name) max_over_time(clusterhub_cluster_expected_offline[30m]) == 1
          unless on (cluster_namespace, cluster_name) max_over_time(clusterhub_cluster_reason{reason="HubFault"}[30m])
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} keeps dropping out"
          runbook_url: docs/troubleshooting.md#clusterflapping
      # An unreachable cluster's counts are old, and it has its own alert.
      - alert: ClusterNodesNotReady
        expr: >-
          (max by (cluster_namespace, cluster_name) (clusterhub_cluster_nodes - clusterhub_cluster_nodes_ready)
          or max by (cluster_namespace, cluster_name)
          (last_over_time(clusterhub_cluster_nodes[3m]) - last_over_time(clusterhub_cluster_nodes_ready[3m]))) > 0
          unless on (cluster_namespace, cluster_name)
          max_over_time(clusterhub_cluster_state{state=~"Unreachable|Invalid|Suspended"}[3m]) == 1
          unless on (cluster_namespace, cluster_name) clusterhub:cluster_expected_offline
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes of {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} are not ready"
          runbook_url: docs/troubleshooting.md#clusternodesnotready
      # A short-lived token is always close to its end, so only an expiry that has stopped moving counts.
      - alert: ClusterCredentialsExpiring
        expr: >-
          (max by (cluster_namespace, cluster_name)
          (last_over_time(clusterhub_cluster_credentials_expiry_timestamp_seconds[3m]))
          == max by (cluster_namespace, cluster_name)
          (last_over_time(clusterhub_cluster_credentials_expiry_timestamp_seconds[3m] offset 25h)))
          - time() < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The credentials for {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} expire within a week"
          runbook_url: docs/troubleshooting.md#clustercredentialsexpiring
      # The alert above comes too late for a token that lasts a day, as those of EKS do.
      - alert: TokenRenewalFailing
        expr: >-
          max by (cluster_namespace, cluster_name)
          (last_over_time(clusterhub_cluster_condition{condition="TokenRenewed"}[3m])) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The token for {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} is not being renewed"
          runbook_url: docs/troubleshooting.md#tokenrenewalfailing
      - alert: HubQueueWaitHigh
        expr: >-
          histogram_quantile(0.99, sum by (le, name) (rate(workqueue_queue_duration_seconds_bucket[5m])
          and on (job, instance) clusterhub_build_info)) > 3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Ready work of {{ $labels.name }} waits too long"
          runbook_url: docs/troubleshooting.md#hubqueuewaithigh
      - alert: HubDown
        expr: absent(clusterhub_build_info)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No replica of the hub is being scraped
          runbook_url: docs/troubleshooting.md#hubdown
      - alert: HubCannotObserve
        expr: max(clusterhub_own_fault) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A fault of the hub's own keeps it from observing clusters
          runbook_url: docs/troubleshooting.md#hubcannotobserve
      # A controller that is refused looks healthy from everywhere else.
      - alert: ProxyRefusesCallers
        expr: sum by (outcome) (rate(clusterhub_proxy_requests_total{outcome=~"unauthorized|not_allowed"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The proxy keeps refusing callers as {{ $labels.outcome }}"
          runbook_url: docs/troubleshooting.md#proxyrefusescallers
      - alert: ManifestSetRolloutHalted
        expr: max by (set_namespace, set_name) (clusterhub_manifest_set_halted) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A failure halts the rollout of {{ $labels.set_namespace }}/{{ $labels.set_name }}"
          runbook_url: docs/troubleshooting.md#manifestsetrollouthalted
      - alert: ManifestSetConfirmationRequired
        expr: max by (set_namespace, set_name) (clusterhub_manifest_set_confirmation_required) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A change to {{ $labels.set_namespace }}/{{ $labels.set_name }} waits for a person to confirm or undo it"
          runbook_url: docs/troubleshooting.md#manifestsetconfirmationrequired
      - alert: SriovNodesFailing
        expr: >-
          sum by (cluster_namespace, cluster_name) (
          max by (cluster_namespace, cluster_name, state)
          (clusterhub_cluster_objects{condition="SriovReady",state=~"failed|stuck"})
          or max by (cluster_namespace, cluster_name, state)
          (last_over_time(clusterhub_cluster_objects{condition="SriovReady",state=~"failed|stuck"}[3m]))) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "SR-IOV is failing on {{ $value }} nodes of {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }}"
          runbook_url: docs/troubleshooting.md#sriovnodesfailing
