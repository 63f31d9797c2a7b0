{{/* A JSON list. */}}
{{- define "nodedns.webhook.forbidden" -}}
{{- append .Values.webhook.forbiddenNamespaces .Release.Namespace | uniq | toJson }}
{{- end }}

{{- define "nodedns.webhook.args" -}}
{{- $fallback := .Values.webhook.fallback }}
{{- if kindIs "string" $fallback }}
{{- $fallback = not (or .Values.domainAliases .Values.corefile .Values.upstreams (include "nodedns.hosts.enabled" .)) }}
{{- end }}
{{- $options := list }}
{{- range $name, $value := .Values.webhook.options }}
{{- if not (kindIs "invalid" $value) }}
{{- $options = printf "%s:%v" $name $value | trimSuffix ":" | append $options }}
{{- end }}
{{- end -}}
- --webhook
- --localip={{ first .Values.localAddresses }}
- --cluster-dns={{ include "nodedns.clusterDNS" . }}
- --fallback={{ $fallback }}
- --cluster-domain={{ .Values.clusterDomain }}
{{- with .Values.webhook.searches }}
- {{ printf "--searches=%s" (join "," .) | quote }}
{{- end }}
- {{ printf "--dns-options=%s" (join "," $options) | quote }}
- --forbidden-namespaces={{ include "nodedns.webhook.forbidden" . | fromJsonArray | join "," }}
{{- end }}
