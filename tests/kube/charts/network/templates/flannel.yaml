apiVersion: v1
kind: ServiceAccount
metadata: { name: network }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: network }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin }
subjects: [{ kind: ServiceAccount, name: network, namespace: {{ .Release.Namespace }} }]
---
apiVersion: v1
kind: ConfigMap
metadata: { name: network }
data:
  net-conf.json: '{ "Network": {{ quote .Values.range }}, "Backend": { "Type": "vxlan" } }'
  cni-conf.json: '{ "cniVersion": "0.3.1", "name": "lab", "plugins": [{ "type": "flannel", "delegate": { "isDefaultGateway": true } }] }'
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: network }
spec:
  selector: { matchLabels: { app: network } }
  template:
    metadata: { labels: { app: network } }
    spec:
      hostNetwork: true
      serviceAccountName: network
      tolerations: [{ operator: Exists }]
      initContainers:
        - name: plugin
          image: {{ .Values.pluginImage }}
          command: [cp, /flannel, /opt/cni/bin/flannel]
          volumeMounts: [{ name: plugins, mountPath: /opt/cni/bin }]
        - name: settings
          image: {{ .Values.pluginImage }}
          command: [cp, /settings/cni-conf.json, /etc/cni/net.d/10-lab.conflist]
          volumeMounts: [{ name: networks, mountPath: /etc/cni/net.d }, { name: settings, mountPath: /settings }]
      containers:
        - name: main
          image: {{ .Values.image }}
          args: [--ip-masq, --kube-subnet-mgr, --iface=$(NODE_IP)]
          env:
            - { name: KUBERNETES_SERVICE_HOST, value: {{ quote .Values.host }} }
            - { name: KUBERNETES_SERVICE_PORT, value: {{ quote .Values.port }} }
            - { name: NODE_IP, valueFrom: { fieldRef: { fieldPath: status.hostIP } } }
            - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: POD_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
          resources: { requests: { cpu: 0.1 } }
          securityContext: { capabilities: { add: [NET_ADMIN, NET_RAW] } }
          volumeMounts: [{ name: run, mountPath: /run/flannel }, { name: settings, mountPath: /etc/kube-flannel }]
      volumes:
        - { name: settings, configMap: { name: network } }
        - { name: plugins, hostPath: { path: /opt/cni/bin, type: DirectoryOrCreate } }
        - { name: networks, hostPath: { path: /etc/cni/net.d, type: DirectoryOrCreate } }
        - { name: run, hostPath: { path: /run/flannel, type: DirectoryOrCreate } }
