# For the Deployments capi-controller-manager, capi-kubeadm-control-plane-controller-manager and
# capi-kubeadm-bootstrap-controller-manager. Leave infrastructure providers alone: they call cloud APIs.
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
