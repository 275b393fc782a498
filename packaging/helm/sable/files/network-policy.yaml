# Nothing may enter or leave a sandbox's pod. Sable reaches it through the kubelet.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sable-deny-all
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: sable-sandbox
  policyTypes: [Ingress, Egress]
---
# Each pod tries to reach Sable's listener before it runs code. That proves
# something only if the pod's own policy is all that stands in the way. So this
# names no sender: a plugin that is late for a new pod is late in admitting it too.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sable-listener
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: sable-listener
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: 7412
