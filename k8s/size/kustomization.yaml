# Gives the workers' Job the size that the master waits for. An overlay that sets `workers` lists this component too.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
replacements:
  - source: {kind: ConfigMap, name: loadgen-fleet, fieldPath: data.workers}
    targets:
      - select: {kind: Job, name: loadgen-worker}
        fieldPaths: [spec.parallelism, spec.completions]
