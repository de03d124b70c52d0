# Needs an image built from the cuda target, and: kubectl create secret generic castwell --from-literal=api-key=KEY
apiVersion: apps/v1
kind: Deployment
metadata:
  name: castwell
spec:
  replicas: 2
  strategy: # a surge pod would wait forever for a spare GPU
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app: castwell}
  template:
    metadata:
      labels: {app: castwell}
    spec:
      terminationGracePeriodSeconds: 45 # the pause below, then --drain-seconds
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: castwell
          image: castwell:cuda
          env:
            - {name: CASTWELL_DEVICE, value: cuda} # so that a card that cannot be used stops the start
            - {name: CASTWELL_MODEL, value: Qwen/Qwen3-1.7B}
            - name: CASTWELL_API_KEY
              valueFrom:
                secretKeyRef: {name: castwell, key: api-key}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {nvidia.com/gpu: 1, memory: 16Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            initialDelaySeconds: 15
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 3
          lifecycle:
            preStop: # lets the Service stop sending requests before the server stops taking them
              exec: {command: [sleep, "5"]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
      volumes:
        - {name: cache, emptyDir: {}}
      # A Service named castwell would otherwise set CASTWELL_PORT to a URL.
      enableServiceLinks: false
---
apiVersion: v1
kind: Service
metadata:
  name: castwell
spec:
  selector: {app: castwell}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: castwell
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: castwell}
