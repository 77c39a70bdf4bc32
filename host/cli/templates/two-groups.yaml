# Two groups at zero, a pod that fits both, and a pod that fits neither.
AutoScalingGroups:
  - AutoScalingGroupName: on-demand
    LaunchConfigurationName: small
    MinSize: 0
    MaxSize: 5
    DesiredCapacity: 0
    AvailabilityZones: [us-east-1a]
    Tags: [{Key: team, Value: shop}, {Key: concertina.dev/price-per-hour, Value: "0.096"}]
  - AutoScalingGroupName: spot
    LaunchConfigurationName: large
    MinSize: 0
    MaxSize: 5
    DesiredCapacity: 0
    AvailabilityZones: [us-east-1b]
    Tags: [{Key: concertina.dev/price-per-hour, Value: "0.07"}]
---
LaunchConfigurations:
  - {LaunchConfigurationName: small, InstanceType: m5.large}
  - {LaunchConfigurationName: large, InstanceType: m5.xlarge}
---
apiVersion: v1
kind: Pod
metadata: {name: web, namespace: shop}
spec:
  containers: [{name: main, resources: {requests: {cpu: 1500m, memory: 4Gi}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: train, namespace: ml}
spec:
  containers: [{name: main, resources: {requests: {cpu: "6", memory: 8Gi}}}]
