# Cut down from `aws autoscaling describe-auto-scaling-groups` and `describe-launch-configurations`.
AutoScalingGroups:
  - AutoScalingGroupName: general
    LaunchConfigurationName: general
    MinSize: 0
    MaxSize: 10
    DesiredCapacity: 3
    AvailabilityZones: [us-east-1a]
    Instances:
      - {InstanceId: i-0a, InstanceType: m5.xlarge, AvailabilityZone: us-east-1a, LifecycleState: InService}
      - {InstanceId: i-0b, InstanceType: m5.xlarge, AvailabilityZone: us-east-1a, LifecycleState: InService}
      - {InstanceId: i-0c, InstanceType: m5.xlarge, AvailabilityZone: us-east-1a, LifecycleState: InService}
    Tags:
      - {Key: concertina.dev/price-per-hour, Value: "0.192"}
      - {Key: k8s.io/cluster-autoscaler/node-template/label/lifecycle, Value: on-demand}
  - AutoScalingGroupName: gpu
    LaunchConfigurationName: gpu
    MinSize: 0
    MaxSize: 4
    DesiredCapacity: 0
    AvailabilityZones: [us-east-1a]
    Tags:
      - {Key: concertina.dev/price-per-hour, Value: "0.526"}
      - {Key: k8s.io/cluster-autoscaler/node-template/taint/nvidia.com/gpu, Value: "true:NoSchedule"}
  - AutoScalingGroupName: spot
    LaunchConfigurationName: spot
    MinSize: 0
    MaxSize: 10
    DesiredCapacity: 0
    AvailabilityZones: [us-east-1a]
    Tags:
      - {Key: concertina.dev/price-per-hour, Value: "0.14"}
      - {Key: k8s.io/cluster-autoscaler/node-template/label/lifecycle, Value: spot}
---
LaunchConfigurations:
  - {LaunchConfigurationName: general, InstanceType: m5.xlarge}
  - {LaunchConfigurationName: gpu, InstanceType: g4dn.xlarge}
  - {LaunchConfigurationName: spot, InstanceType: m5.2xlarge, SpotPrice: "0.384"}
