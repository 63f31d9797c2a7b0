{{- /* Once nodes own the kube-dns address, they need another way to the pods behind it. */}}
{{- if .Values.clusterDNS.own }}
{{- $service := .Values.clusterDNS.service }}
{{- if ne $service.namespace .Release.Namespace }}
{{- fail (printf "clusterDNS.own needs the release in the namespace %s" $service.namespace) }}
{{- end }}
{{- $original := lookup "v1" "Service" $service.namespace $service.name }}
{{- $existing := lookup "v1" "Service" $service.namespace "kube-dns-upstream" }}
{{- /* One that node-local-dns made is used as it is. */}}
{{- if or (not $existing) (eq (dig "metadata" "labels" "app.kubernetes.io/name" "" $existing) "nodedns") -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "nodedns.metadata" (list . "kube-dns-upstream" "upstream") | nindent 2 }}
  annotations:
    # Nodes forward to it during and after an uninstall.
    helm.sh/resource-policy: keep
spec:
  ipFamilyPolicy: PreferDualStack
  selector: {{ .Values.clusterDNS.selector | default (dig "spec" "selector" (dict "k8s-app" "kube-dns") $original) | toJson }}
  ports:
    {{- range dig "spec" "ports" (list (dict "port" 53 "protocol" "UDP") (dict "port" 53 "protocol" "TCP")) $original }}
    {{- if eq (int .port) 53 }}
    - {name: dns-{{ lower .protocol }}, port: 53, protocol: {{ .protocol }}, targetPort: {{ .targetPort | default 53 }}}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
