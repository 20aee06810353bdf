# For the Deployments capi-controller-manager, capi-kubeadm-control-plane-controller-manager and
# capi-kubeadm-bootstrap-controller-manager. Leave infrastructure providers alone: they call cloud APIs.
# kubectl needs the Deployment's name in place of CONTROLLER. kustomize ignores the name, and takes a `target`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: CONTROLLER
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
        - name: manager
          env:
            - name: HTTPS_PROXY
              value: http://127.0.0.1:3128
              # Removes a reference to the hub's own URL, if the controller has one.
              valueFrom: null
            # The controller dials its own API server by IP address, which the kubelet fills in.
            - name: NO_PROXY
              value: $(KUBERNETES_SERVICE_HOST),.svc,.cluster.local,.cluster.local.
