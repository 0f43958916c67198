{{- $earlier := lookup "v1" "Secret" .Release.Namespace "login" }}
apiVersion: v1
kind: Secret
metadata: { name: login }
data:
  password: {{ b64enc .Values.password }}
  made: {{ dig "data" "made" (randAlphaNum 12 | b64enc) $earlier }}
---
apiVersion: v1
kind: PersistentVolumeClaim
# Helm overwrites this label, which must not count as drift.
metadata: { name: stock, labels: { app.kubernetes.io/managed-by: hand } }
spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 1024Mi } } }
---
apiVersion: lab.example/v1
kind: Shelf
metadata: { name: first, finalizers: [lab.example/tidy] }
spec: { size: {{ .Values.size }}, colour: red }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: operator }
spec:
  replicas: 1
  selector: { matchLabels: { app: operator } }
  template:
    metadata: { labels: { app: operator } }
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: main
          image: {{ .Values.image }}
          command: [sleep, "9999"]
          env:
            - { name: DATABASE, value: {{ printf "db://shop:%s@db" .Values.password | quote }} }
            {{- if .Values.broken }}
            - { name: BROKEN, value: "yes" }
            {{- end }}
{{- if .Values.extra }}
---
apiVersion: v1
kind: ConfigMap
metadata: { name: extra }
{{- end }}
