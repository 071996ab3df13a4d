apiVersion: v1
kind: Namespace
metadata:
  name: loadgen
  labels:
    pod-security.kubernetes.io/enforce: restricted
    # Without this, a Job that breaks the policy is accepted and never gets a Pod.
    pod-security.kubernetes.io/warn: restricted
