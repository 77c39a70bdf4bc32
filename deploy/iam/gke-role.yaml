title: Concertina
description: Reads a GKE cluster's node pools and resizes their instance groups.
stage: GA
includedPermissions:
  - container.clusters.get
  - compute.instanceGroupManagers.get
  - compute.instanceGroupManagers.list
  - compute.instanceGroupManagers.update
  - compute.machineTypes.get
  - compute.zoneOperations.get
