files:
  clusters/arn-aws-eks-s-d-d4e7207eb31a.json: "{\"version\":1,\"context\":\"arn:aws:eks/Süd\",\"suspended\":true,\"maintenance\":null,\"verdict\":{\"state\":\"Suspended\",\"reason\":\"Suspended\",\"message\":\"paused on request\",\"since\":\"2026-12-31T10:25:55.495172452Z\"},\"history\":\"{\\\"version\\\":1,\\\"watcher\\\":\\\"standalone\\\",\\\"through\\\":1798712755,\\\"causes\\\":[],\\\"buckets\\\":[],\\\"spans\\\":[[1798712750,0],[5,1]]}\"}"
  clusters/shop-8d9001d32c6a.json: "{\"version\":1,\"context\":\"shop\",\"suspended\":false,\"maintenance\":{\"until\":\"2100-01-01T00:00:00Z\",\"note\":\"new router\"},\"verdict\":{\"state\":\"Healthy\",\"reason\":\"Ready\",\"message\":\"the API server is ready\",\"since\":\"2026-12-31T10:25:55.448305398Z\"},\"history\":\"{\\\"version\\\":1,\\\"watcher\\\":\\\"standalone\\\",\\\"through\\\":1798712755,\\\"causes\\\":[[\\\"ConnectionRefused\\\",\\\"TCP: cannot connect to 127.0.0.1:12007: Connection refused (os error 111); check that the API server is running\\\"]],\\\"buckets\\\":[],\\\"spans\\\":[[1798712750,0],[2,2],[3,0]]}\"}"
  shifts.json: "{\"version\":1,\"shifts\":[[1798712750,1798712760]]}"
history:
  cluster: shop
  since: 1798070400
  until: 1798712756
  outages:
  - downSeconds: 3
    end: 1798712755
    expected: false
    expectedSeconds: 0
    message: "TCP: cannot connect to 127.0.0.1:12007: Connection refused (os error 111); check that the API server is running"
    reason: ConnectionRefused
    start: 1798712752
  totals:
    downSeconds: 3
    expectedSeconds: 0
    outages: 1
    unobservedSeconds: 642350
    upSeconds: 3
clusters:
- expectedOffline: false
  maintenance: null
  name: arn:aws:eks/Süd
  since: "2026-12-31T10:25:55.495Z"
  state: Suspended
- expectedOffline: true
  maintenance:
    note: new router
    until: "2100-01-01T00:00:00Z"
  name: shop
  since: "2026-12-31T10:25:55.448Z"
  state: Healthy
