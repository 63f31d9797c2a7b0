{{- if include "nodedns.hosts.enabled" . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "nodedns.metadata" (list . "nodedns" "cache") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ quote .Values.hosts.configMap }}]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "nodedns.metadata" (list . "nodedns" "cache") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodedns}
subjects: [{kind: ServiceAccount, name: nodedns, namespace: {{ .Release.Namespace }}}]
{{- end }}
{{- if kindIs "slice" .Values.hosts.entries }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "nodedns.metadata" (list . .Values.hosts.configMap "cache") | nindent 2 }}
data: {{- dict "hosts.yaml" (toYaml .Values.hosts.entries) | toYaml | nindent 2 }}
{{- end }}
