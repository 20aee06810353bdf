# For mobile links that are paid by the byte. Pings stay frequent enough to keep a carrier's NAT open.
apiVersion: clusterhub.dev/v1alpha1
kind: LinkProfile
metadata:
  name: metered
spec:
  clusterSelector:
    matchLabels: {link: metered}
  limits: {qps: 5, burst: 10, concurrency: 2, connectTimeout: 20s, requestTimeout: 30s}
  health:
    probeInterval: 5m
    probeTimeout: 30s
    keepaliveInterval: 1m
    keepaliveTimeout: 20s
    failureThreshold: 3
    backoffMax: 5m
