# Every feature that needs no other project's controller. The chart of 21ea79c takes these values too.
image: {tag: test, pullPolicy: Never}
discover: [capi, argocd, flux, secrets]
proxy: {enabled: true, namespaces: [shop]}
gateway:
  enabled: true
  hosts: [hub.shop.test]
  service: {type: NodePort}
tunnel:
  enabled: true
  ingress: {enabled: true, host: agents.shop.test}
ingress: {enabled: true, host: hub.shop.test}
pause: {capiAfter: 1m, argocdAfter: 1m}
publishClusterProfiles: true
hostEndpoints: {enabled: true, selector: calico}
loadBalancers: {enabled: true, selector: balanced, backendCIDRs: [198.18.0.0/16]}
networkPolicy: {enabled: true}
grafanaDashboard: {enabled: true}
