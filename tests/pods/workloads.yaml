# `web` is what the hub delivers. `caller` stands for a controller, and gets the patch for Flux.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop, labels: {app: web}}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: web
          image: localhost/tools:test
          command: [sh, -c, echo serving; exec httpd -f -p 8080 -h /bin]
          readinessProbe: {httpGet: {port: 8080}, timeoutSeconds: 5}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: caller, namespace: shop, labels: {app: caller}}
spec:
  replicas: 0
  selector: {matchLabels: {app: caller}}
  template:
    metadata: {labels: {app: caller}}
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      volumes:
        - {name: direct, secret: {secretName: direct-credentials}}
        - {name: joined, secret: {secretName: joined-kubeconfig}}
      containers:
        - name: manager
          image: localhost/tools:test
          command: [sh, -c, 'while sleep 2; do clusterhub get nodes --kubeconfig /direct/value >/dev/null && echo called || echo FAILED; done']
          volumeMounts: [{name: direct, mountPath: /direct}, {name: joined, mountPath: /joined}]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
