# Large values and files. Every pod mounts it, so its storage class must offer ReadWriteMany.
# For an object store instead, see docs/reference/deployment.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dagexec-storage
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
