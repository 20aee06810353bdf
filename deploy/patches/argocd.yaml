# For the StatefulSet argocd-application-controller. If its container has another name, as under
# Argo CD's Helm chart, change it here.
spec:
  template:
    spec:
      containers:
        - name: argocd-application-controller
          env:
            - name: HTTPS_PROXY
              valueFrom:
                secretKeyRef: {name: clusterhub-proxy, key: url}
            # The controller dials its own API server by IP address, which the kubelet fills in.
            # gRPC obeys HTTPS_PROXY too, and Argo CD calls its own services by their short names.
            - name: NO_PROXY
              value: $(KUBERNETES_SERVICE_HOST),.svc,.cluster.local,.cluster.local.,argocd-repo-server,argocd-commit-server,argocd-redis,argocd-redis-ha-haproxy
