# For the Deployments kustomize-controller and helm-controller.
# Leave source-controller and notification-controller alone: they call no workload cluster.
spec:
  template:
    spec:
      containers:
        - name: manager
          env:
            - name: HTTPS_PROXY
              valueFrom:
                secretKeyRef: {name: clusterhub-proxy, key: url}
            # The controller dials its own API server by IP address, which the kubelet fills in.
            - name: NO_PROXY
              value: $(KUBERNETES_SERVICE_HOST),.svc,.cluster.local,.cluster.local.
