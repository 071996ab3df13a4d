# Apart from the base, so that deleting a run never deletes its results.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: loadgen
resources: [namespace.yaml, results.yaml]
