kind: Addons
metadata:
  name: concertina
spec:
  addons:
    - name: concertina.dev
      version: 0.1.0
      selector:
        k8s-addon: concertina.dev
      manifest: addon.yaml
      # The SHA-256 of addon.yaml as uploaded. kops applies the manifest again when this changes.
      manifestHash: MANIFEST_HASH
