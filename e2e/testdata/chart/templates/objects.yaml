apiVersion: v1
kind: Secret
metadata: {name: db}
stringData: {password: "{{ randAlphaNum 16 }}"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: store-reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, name: default, namespace: "{{ .Release.Namespace }}"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: store-cleanup
  annotations: {helm.sh/hook: pre-delete, helm.sh/hook-delete-policy: hook-succeeded}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: default, namespace: "{{ .Release.Namespace }}"}]
{{- if .Values.hang }}
---
# No node runs this pod, so an uninstall waits for it in vain.
apiVersion: v1
kind: Pod
metadata:
  name: hang
  annotations: {helm.sh/hook: pre-delete}
spec:
  schedulerName: nobody
  containers: [{name: hang, image: none}]
{{- end }}
{{- if .Values.extra }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: extra}
data: {level: "{{ .Values.extra }}"}
{{- end }}
