# For Argo CD's application controller. If you installed Argo CD with its Helm chart, use argocd-values.yaml.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: argocd-application-controller
spec:
  template:
    spec:
      initContainers:
        - name: clusterhub-sidecar
          # Put in your own image.
          image: clusterhub:0.1.0
          args: [sidecar]
          # Starts before the controller, and stops after it.
          restartPolicy: Always
          env:
            # Without this Secret the sidecar dials every cluster itself.
            - name: CLUSTERHUB_HUB_PROXY
              valueFrom:
                secretKeyRef: {name: clusterhub-proxy, key: url, optional: true}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
      containers:
        - name: argocd-application-controller
          env:
            - name: HTTPS_PROXY
              value: http://127.0.0.1:3128
              # Removes a reference to the hub's own URL, if the controller has one.
              valueFrom: null
            # The controller dials its own API server by IP address, which the kubelet fills in.
            # gRPC obeys HTTPS_PROXY too, and Argo CD calls its own services by their short names.
            - name: NO_PROXY
              value: $(KUBERNETES_SERVICE_HOST),.svc,.cluster.local,.cluster.local.,argocd-repo-server,argocd-commit-server,argocd-dex-server,argocd-redis,argocd-redis-ha-haproxy
