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
  - name: a hub that is gone raises its alert
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="HubDown"}', value: 1}]
