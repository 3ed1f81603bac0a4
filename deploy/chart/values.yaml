# Required: an image that was built from deploy/Containerfile.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []
replicas: 2

bucket:
  url: ""          # required: s3://BUCKET/PREFIX
  endpoint: ""     # if the store is not AWS's
  region: ""       # by default us-east-1
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Without one, give the service account a web identity.
  credentials: ""
  evictAfter: 1h   # idle sandboxes then leave a pod's disk
  grace: ""        # of collection; by default 6h. The first install fixes it.

# Required: a Secret whose `key` has 32 or more random bytes. It encrypts secrets, and admits a pod to the fleet.
key: ""
# A Secret of type kubernetes.io/tls, for the API and for shared URLs. Without one, both are plain HTTP.
tls: ""

service:
  type: ClusterIP
  annotations: {}
  apiPort: 7443
  ingressPort: 7080

# It keeps the link to the fleet's own pods, if the cluster's network enforces policies.
networkPolicy:
  enabled: true
  metricsFrom: []  # who may read /metrics, as in a policy's `from`; by default anyone

serviceAccount:
  annotations: {}

lease: 15s         # a pod that has not renewed its Lease for this long is dead
capacity: 1000     # running sandboxes in one pod
drain:
  wait: 20s        # for requests that are under way
  graceSeconds: 600  # for the whole hand-over

# More of config.yaml. Set the default limits: a daemon otherwise takes them from the whole machine.
config:
  default_isolation: gvisor
  min_isolation: gvisor
  default_limits: {memory: 2G}

# The source of the home's volume; by default an emptyDir. It is a cache, one for each pod, and must be on a disk.
home: {}
env: []            # more variables for the daemon
resources: {}
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
