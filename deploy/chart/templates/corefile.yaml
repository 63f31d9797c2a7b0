{{- if .Values.corefile -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "nodedns.metadata" (list . "nodedns" "cache") | nindent 2 }}
data: {{- dict "Corefile" .Values.corefile | toYaml | nindent 2 }}
{{- end }}
