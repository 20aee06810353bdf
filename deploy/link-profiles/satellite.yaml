# For ships and remote sites: a round trip of 600 ms or more, and stalls of up to half a minute.
apiVersion: clusterhub.dev/v1alpha1
kind: LinkProfile
metadata:
  name: satellite
spec:
  clusterSelector:
    matchLabels: {link: satellite}
  limits: {qps: 10, burst: 20, concurrency: 4, connectTimeout: 20s, requestTimeout: 45s}
  health:
    probeInterval: 30s
    probeTimeout: 20s
    keepaliveInterval: 15s
    keepaliveTimeout: 15s
    failureThreshold: 3
    backoffMax: 1m
