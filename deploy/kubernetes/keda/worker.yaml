# Scales the workers of one queue with KEDA. It is not in the kustomization: see docs/reference/monitoring.md.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: dagexec-worker
spec:
  scaleTargetRef: {name: dagexec-worker}
  minReplicaCount: 0
  maxReplicaCount: 20
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        # The slots that are wanted: those in use, and one for each task that could start.
        # A queue with no worker and no task has no series, and wants none.
        query: >-
          max(dagexec_queue_busy_slots{queue="default"} + dagexec_queue_depth{queue="default"})
          or 0 * (max(dagexec_store_up) == 1)
        threshold: "2" # The slots of one worker.
        # While Redis or the server is down the query has no result, which must not stop workers.
        ignoreNullValues: "false"
