# For `promtool test rules`.
rule_files: [../deploy/chart/files/alerts.yaml]
tests:
  - name: a healthy fleet with a rotating token raises nothing
    interval: 1m
    input_series:
      - {series: 'clusterhub_build_info{job="hub"}', values: 1x1600}
      - {series: 'clusterhub_cluster_state{cluster_name="a",state="Healthy"}', values: 1x1590 0x2 1x8}
      - {series: 'clusterhub_cluster_state{cluster_name="a",state="Unreachable"}', values: 0x1590 1x2 0x8}
      - {series: 'clusterhub_cluster_credentials_expiry_timestamp_seconds{cluster_name="a"}', values: 900+60x1600}
      - {series: 'workqueue_queue_duration_seconds_bucket{job="other",name="x",le="10"}', values: 0x1600}
      - {series: 'workqueue_queue_duration_seconds_bucket{job="other",name="x",le="+Inf"}', values: 0+9x1600}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 1598m, exp_samples: []}
  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'clusterhub_build_info{job="hub"}', values: 1x1600}
      - {series: 'clusterhub_cluster_state{cluster_name="a",state="Unreachable"}', values: 1x1600}
      - {series: 'clusterhub_cluster_state{cluster_name="b",state="Unreachable"}', values: 1x1600}
      - {series: 'clusterhub_cluster_state{cluster_name="c",state="Unreachable"}', values: 0x1580 1 0 1 0 1 0 1x20}
      - {series: 'clusterhub_cluster_credentials_expiry_timestamp_seconds{cluster_name="a"}', values: 200000x1600}
      - {series: 'clusterhub_cluster_objects{cluster_name="a",condition="SriovReady",state="stuck"}', values: 1x1600}
      - {series: 'workqueue_queue_duration_seconds_bucket{job="hub",name="x",le="10"}', values: 0x1600}
      - {series: 'workqueue_queue_duration_seconds_bucket{job="hub",name="x",le="+Inf"}', values: 0+9x1600}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1598m
        exp_samples:
          - {labels: '{alertname="ClusterUnreachable"}', value: 3}
          - {labels: '{alertname="ManyClustersUnreachable"}', value: 1}
          - {labels: '{alertname="ClusterFlapping"}', value: 1}
          - {labels: '{alertname="ClusterCredentialsExpiring"}', value: 1}
          - {labels: '{alertname="HubQueueWaitHigh"}', value: 1}
          - {labels: '{alertname="SriovNodesFailing"}', value: 1}
  - name: alerts keep firing while the pod is replaced, with two minutes of no series
    interval: 1m
    input_series:
      - {series: 'clusterhub_build_info{job="hub"}', values: 1x1620}
      - {series: 'clusterhub_cluster_state{pod="old",cluster_name="a",state="Unreachable"}', values: 1x1589 stale}
      - {series: 'clusterhub_cluster_state{pod="old",cluster_name="b",state="Unreachable"}', values: 1x1589 stale}
      - {series: 'clusterhub_cluster_state{pod="old",cluster_name="c",state="Unreachable"}', values: 1x1589 stale}
      - {series: 'clusterhub_cluster_credentials_expiry_timestamp_seconds{pod="old",cluster_name="a"}', values: 200000x1589 stale}
      - {series: 'clusterhub_cluster_objects{pod="old",cluster_name="a",condition="SriovReady",state="stuck"}', values: 1x1589 stale}
      - {series: 'clusterhub_cluster_state{pod="new",cluster_name="a",state="Unreachable"}', values: _x1592 1x20}
      - {series: 'clusterhub_cluster_state{pod="new",cluster_name="b",state="Unreachable"}', values: _x1592 1x20}
      - {series: 'clusterhub_cluster_state{pod="new",cluster_name="c",state="Unreachable"}', values: _x1592 1x20}
      - {series: 'clusterhub_cluster_credentials_expiry_timestamp_seconds{pod="new",cluster_name="a"}', values: _x1592 200000x20}
      - {series: 'clusterhub_cluster_objects{pod="new",cluster_name="a",condition="SriovReady",state="stuck"}', values: _x1592 1x20}
    promql_expr_test:
      - expr: min_over_time((count(ALERTS{alertstate="firing"}) or vector(0))[20m:1m])
        eval_time: 1605m
        exp_samples: [{labels: '{}', value: 6}]
  - name: an outage outlasts Connecting, and ends at once with Healthy
    interval: 1m
    input_series:
      - {series: 'clusterhub_cluster_state{cluster_name="a",state="Unreachable"}', values: 1x9 0 1 0}
      - {series: 'clusterhub_cluster_state{cluster_name="a",state="Connecting"}', values: 0x9 1 0 0}
      - {series: 'clusterhub_cluster_state{cluster_name="a",state="Healthy"}', values: 0x9 0 0 1}
    promql_expr_test:
      - expr: count(ALERTS{alertname="ClusterUnreachable",alertstate="firing"})
        eval_time: 11m
        exp_samples: [{labels: '{}', value: 1}]
      - {expr: 'ALERTS{alertname="ClusterUnreachable"}', eval_time: 12m, exp_samples: []}
  - name: the hub's own fault raises one alert, and a broken or degraded cluster its own
    interval: 1m
    input_series:
      - {series: 'clusterhub_build_info{job="hub"}', values: 1x40}
      - {series: 'clusterhub_own_fault{pod="one"}', values: 0 1x39}
      - {series: 'clusterhub_own_fault{pod="two"}', values: 0 1x39}
      - {series: 'clusterhub_cluster_state{cluster_name="a",state="Unreachable"}', values: 1x40}
      - {series: 'clusterhub_cluster_state{cluster_name="b",state="Unreachable"}', values: 1x40}
      - {series: 'clusterhub_cluster_state{cluster_name="c",state="Unreachable"}', values: 1x40}
      - {series: 'clusterhub_cluster_reason{cluster_name="a",reason="HubFault"}', values: _ 1x39}
      - {series: 'clusterhub_cluster_reason{cluster_name="b",reason="HubFault"}', values: _ 1x39}
      - {series: 'clusterhub_cluster_reason{cluster_name="c",reason="HubFault"}', values: _ 1x39}
      - {series: 'clusterhub_cluster_state{cluster_name="d",state="Invalid"}', values: 1x40}
      - {series: 'clusterhub_cluster_state{cluster_name="e",state="Degraded"}', values: 1x40}
    promql_expr_test:
      - expr: count by (alertname) (max_over_time(ALERTS{alertstate="firing"}[35m]))
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="HubCannotObserve"}', value: 1}
          - {labels: '{alertname="ClusterInvalid"}', value: 1}
          - {labels: '{alertname="ClusterDegraded"}', value: 1}
  - name: a hub that is gone raises its alert
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="HubDown"}', value: 1}]
  - name: of four shops in a window that closes at 60m, only the one that stays off pages, and only after that
    interval: 1m
    input_series:
      - {series: 'clusterhub_build_info{job="hub"}', values: 1x100}
      - {series: 'clusterhub_cluster_expected_offline{cluster_name="returns"}', values: 1x59 0x40}
      - {series: 'clusterhub_cluster_state{cluster_name="returns",state="Unreachable"}', values: 1x61 0x38}
      - {series: 'clusterhub_cluster_state{cluster_name="returns",state="Healthy"}', values: 0x61 1x38}
      - {series: 'clusterhub_cluster_expected_offline{cluster_name="stays-off"}', values: 1x59 0x40}
      - {series: 'clusterhub_cluster_state{cluster_name="stays-off",state="Unreachable"}', values: 1x100}
      - {series: 'clusterhub_cluster_expected_offline{cluster_name="flaps"}', values: 1x59 0x40}
      - {series: 'clusterhub_cluster_state{cluster_name="flaps",state="Unreachable"}', values: 1x48 0 1 0 1 0 1 0 1 0x43}
      - {series: 'clusterhub_cluster_state{cluster_name="flaps",state="Healthy"}', values: 0x48 1 0 1 0 1 0 1 0 1x43}
      # The hub is replaced in the night, with two minutes of no series.
      - {series: 'clusterhub_cluster_expected_offline{pod="old",cluster_name="moves"}', values: 1x29 stale}
      - {series: 'clusterhub_cluster_state{pod="old",cluster_name="moves",state="Unreachable"}', values: 1x29 stale}
      - {series: 'clusterhub_cluster_expected_offline{pod="new",cluster_name="moves"}', values: _x32 1x27 0x40}
      - {series: 'clusterhub_cluster_state{pod="new",cluster_name="moves",state="Unreachable"}', values: _x32 1x25 0x42}
      - {series: 'clusterhub_cluster_state{pod="new",cluster_name="moves",state="Healthy"}', values: _x32 0x25 1x42}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS[59m])', eval_time: 59m, exp_samples: []}
      - expr: count by (alertname, cluster_name) (max_over_time(ALERTS{alertstate="firing"}[100m]))
        eval_time: 100m
        exp_samples: [{labels: '{alertname="ClusterUnreachable",cluster_name="stays-off"}', value: 1}]
  - name: planned downtime does not excuse a registration that cannot be used
    interval: 1m
    input_series:
      - {series: 'clusterhub_build_info{job="hub"}', values: 1x10}
      - {series: 'clusterhub_cluster_expected_offline{cluster_name="a"}', values: 1x10}
      - {series: 'clusterhub_cluster_state{cluster_name="a",state="Invalid"}', values: 1x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="ClusterInvalid"}', value: 1}]
  - name: unready nodes page for a cluster that is up, unless they recover or it is in planned downtime
    interval: 1m
    input_series:
      - {series: 'clusterhub_cluster_nodes{cluster_name="broken"}', values: 2x20}
      - {series: 'clusterhub_cluster_nodes_ready{cluster_name="broken"}', values: 0x20}
      - {series: 'clusterhub_cluster_nodes{cluster_name="rebooted"}', values: 2x20}
      - {series: 'clusterhub_cluster_nodes_ready{cluster_name="rebooted"}', values: 1x8 2x11}
      - {series: 'clusterhub_cluster_nodes{cluster_name="planned"}', values: 2x20}
      - {series: 'clusterhub_cluster_nodes_ready{cluster_name="planned"}', values: 0x20}
      - {series: 'clusterhub_cluster_expected_offline{cluster_name="planned"}', values: 1x20}
      - {series: 'clusterhub_cluster_nodes{cluster_name="cut-off"}', values: 2x20}
      - {series: 'clusterhub_cluster_nodes_ready{cluster_name="cut-off"}', values: 0x20}
      - {series: 'clusterhub_cluster_state{cluster_name="cut-off",state="Unreachable"}', values: 1x20}
    promql_expr_test:
      - expr: count by (cluster_name) (max_over_time(ALERTS{alertname="ClusterNodesNotReady",alertstate="firing"}[20m]))
        eval_time: 20m
        exp_samples: [{labels: '{cluster_name="broken"}', value: 1}]
  - name: a change that waits for a confirmation alerts, unless it is undone soon
    interval: 1m
    input_series:
      - {series: 'clusterhub_manifest_set_confirmation_required{set_name="waits"}', values: 1x10}
      - {series: 'clusterhub_manifest_set_confirmation_required{set_name="undone"}', values: 1 0x9}
    promql_expr_test:
      - expr: count by (set_name) (max_over_time(ALERTS{alertname="ManifestSetConfirmationRequired",alertstate="firing"}[10m]))
        eval_time: 10m
        exp_samples: [{labels: '{set_name="waits"}', value: 1}]
  - name: a halted rollout alerts once, however many replicas there are, unless it goes on soon
    interval: 1m
    input_series:
      - {series: 'clusterhub_manifest_set_halted{set_name="broken",pod="one"}', values: 1x3 stale}
      - {series: 'clusterhub_manifest_set_halted{set_name="broken",pod="two"}', values: 1x10}
      - {series: 'clusterhub_manifest_set_halted{set_name="mended",pod="two"}', values: 1 0x9}
    promql_expr_test:
      - expr: count by (set_name) (max_over_time(ALERTS{alertname="ManifestSetRolloutHalted",alertstate="firing"}[10m]))
        eval_time: 10m
        exp_samples: [{labels: '{set_name="broken"}', value: 1}]
  - name: refused logins alert while they go on, and one mistake or a dead cluster's callers do not
    interval: 1m
    input_series:
      - {series: 'clusterhub_proxy_requests_total{outcome="unauthorized"}', values: 0+60x30}
      - {series: 'clusterhub_proxy_requests_total{outcome="not_allowed"}', values: 0 1x29}
      - {series: 'clusterhub_proxy_requests_total{outcome="refused"}', values: 0+60x30}
      - {series: 'clusterhub_proxy_requests_total{outcome="left_to_sidecar"}', values: 0+60x30}
    promql_expr_test:
      - expr: count by (outcome) (max_over_time(ALERTS{alertname="ProxyRefusesCallers",alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples: [{labels: '{outcome="unauthorized"}', value: 1}]
  - name: a renewal that keeps failing alerts within the hour, and one that is soon mended does not
    interval: 1m
    input_series:
      - {series: 'clusterhub_cluster_condition{cluster_name="failing",condition="TokenRenewed"}', values: 0x60}
      - {series: 'clusterhub_cluster_condition{cluster_name="mended",condition="TokenRenewed"}', values: 0x10 stale}
    promql_expr_test:
      - expr: count by (cluster_name) (max_over_time(ALERTS{alertname="TokenRenewalFailing",alertstate="firing"}[1h]))
        eval_time: 1h
        exp_samples: [{labels: '{cluster_name="failing"}', value: 1}]
