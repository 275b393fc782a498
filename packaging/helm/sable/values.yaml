# The image that the Dockerfile builds. It runs the server, and supplies each sandbox's guest.
image: ""
# Secrets of the release's namespace. Sandboxes take theirs from a template's pull_secrets.
imagePullSecrets: []

sandboxes:
  # The server may create, enter and delete any pod there, so keep nothing else in it.
  # It defaults to the release's name, followed by -sandboxes.
  namespace: ""
  createNamespace: true
  # The Pod Security Standard of a namespace that the chart creates. Have your own enforce one too, since
  # under privileged the right to create pods there is root on the nodes. A writable root needs baseline
  # with gVisor, Kata or a seccomp_profile that allows namespaces, and else privileged.
  podSecurity: restricted
  networkPolicy: true
  # The hard limits of a ResourceQuota for them all, such as {pods: 200, requests.memory: 64Gi}.
  quota: {}

# The server's config file. The chart gives each template its backend, namespace and guest_image.
config:
  templates:
    default:
      image: python:3.12-slim
      # Unless a RuntimeClass or a seccomp profile lets the code have a network namespace,
      # only the NetworkPolicy holds it. Take this away to refuse such pods.
      accept_weakened: [network]
  server:
    max_sandboxes: 256
    max_memory: 128g
    # No audit record is removed unless audit_max_age or audit_max_size is set here.
    # Without one, the tenants that write the most are refused once the volume is nearly full.

# More flags for `sable serve`.
args: []
# Names that clients call the server by, besides those of its Service.
hostnames: []
# A kubernetes.io/tls Secret. Without one, keys cross the cluster's network in the clear.
tlsSecret: ""
# The server's environment, which holds the values of templates' secrets.
env: []
envFrom: []
drainSeconds: 30

service:
  type: ClusterIP
  port: 7411

# The volume for keys and the audit log. It outlives the release.
persistence:
  size: 10Gi
  storageClass: ""
  existingClaim: ""

resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 1Gi}
nodeSelector: {}
tolerations: []
