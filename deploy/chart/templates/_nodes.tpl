{{/* The controller's flags for HostConfig and the replica rule. */}}
{{- define "nodedns.nodes.args" -}}
{{- if .Values.hostConfig.enabled }}
- --host-config
- --report-timeout={{ .Values.hostConfig.reportTimeoutSeconds }}
{{- include "nodedns.allowedSysctls" . }}
{{- end }}
{{- with .Values.kubeDNSReplicas }}
{{- if .enabled }}
- --scale={{ $.Values.clusterDNS.service.namespace }}/{{ .deployment }}
- --min-replicas={{ .minimum }}
{{- if .dryRun }}
- --scale-dry-run
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "nodedns.allowedSysctls" -}}
{{- range .Values.hostConfig.allowedSysctls }}
- {{ printf "--allow-sysctl=%s" . | quote }}
{{- end }}
{{- end }}

{{/* A binding's body, from its `roleRef` on. Takes (list $ ROLE-KIND ROLE ACCOUNT). */}}
{{- define "nodedns.nodes.binding" -}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 2 }}}
subjects: [{kind: ServiceAccount, name: {{ last . }}, namespace: {{ (first .).Release.Namespace }}}]
{{- end }}
