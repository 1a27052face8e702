apiVersion: v1
kind: ConfigMap
metadata:
  name: forestall
  labels:
    app.kubernetes.io/name: forestall
data:
  # The edge reloads by itself once the kubelet has brought a change into the pod.
  forestall.toml: |
    listen = "0.0.0.0:8080"
    health_path = "/edge-health"
    # Together these stay below the pod's terminationGracePeriodSeconds.
    drain_delay = "5s"
    drain_timeout = "45s"

    [cache]
    dir = "/var/cache/forestall/disk"
    # The rest of the volume is for spooled bodies and the edge's state.
    disk = "6GiB"

    [log]
    access = "-"
    format = "json"

    [[site]]
    origin = "${ORIGIN}"
