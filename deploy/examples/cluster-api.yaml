# Chart values for Cluster API with a separate management cluster.
cloudProvider: cluster-api
extraArgs:
  cloud-config: /etc/management/kubeconfig
extraVolumes:
  - name: management
    secret:
      secretName: concertina-management
extraVolumeMounts:
  - name: management
    mountPath: /etc/management
    readOnly: true
