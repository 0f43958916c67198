{{- range list "post-install" "post-upgrade" "pre-delete" }}
---
apiVersion: v1
kind: ConfigMap
metadata: { name: {{ . }}, annotations: { helm.sh/hook: {{ . }} } }
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata: { name: pause, annotations: { helm.sh/hook: "pre-install,pre-upgrade" } }
spec:
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 0
      containers: [{ name: main, image: "ghcr.io/busybox:lab", command: [sleep, {{ quote .Values.pause }}] }]
{{- if .Values.broken }}
---
apiVersion: batch/v1
kind: Job
metadata: { name: migrate, annotations: { helm.sh/hook: post-upgrade } }
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers: [{ name: main, image: "ghcr.io/busybox:lab", command: [sh, -c, "exit 3"] }]
{{- end }}
