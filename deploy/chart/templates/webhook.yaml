{{- if .Values.webhook.enabled -}}
{{- $metadata := include "nodedns.metadata" (list . "nodedns-webhook" "controller") }}
{{- $label := "node-local-dns-injection" }}
{{- $cceLabel := "cce.baidu.com/node-local-dns-injection" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: nodedns-webhook
  labels: {{- include "nodedns.selector" "controller" | nindent 4 }}
# A selector cannot say "or", so each opt-in label has an entry. The controller fills in caBundle.
webhooks:
  {{- range $name, $optIn := dict "inject" $label "inject-cce" $cceLabel }}
  - name: {{ $name }}.nodedns.svc
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: {{ $.Release.Namespace }}, name: nodedns-webhook, path: /inject}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    namespaceSelector:
      matchExpressions:
        - {key: {{ $optIn }}, operator: In, values: [enabled]}
        {{- if ne $optIn $label }}
        - {key: {{ $label }}, operator: NotIn, values: [enabled]}
        {{- end }}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ include "nodedns.webhook.forbidden" $ }}}
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 3
  {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- $metadata | nindent 2 }}
spec:
  selector: {{- include "nodedns.selector" "controller" | nindent 4 }}
  ports: [{name: https, port: 443, targetPort: webhook}]
---
# The controller fills it, and so needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata: {{- $metadata | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $metadata | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [nodedns-webhook]
    verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodedns-webhook}
subjects: [{kind: ServiceAccount, name: nodedns-controller, namespace: {{ .Release.Namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodedns-webhook
  labels: {{- include "nodedns.selector" "controller" | nindent 4 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [nodedns-webhook]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodedns-webhook
  labels: {{- include "nodedns.selector" "controller" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodedns-webhook}
subjects: [{kind: ServiceAccount, name: nodedns-controller, namespace: {{ .Release.Namespace }}}]
{{- end }}
