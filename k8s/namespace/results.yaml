apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: loadgen-results
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
