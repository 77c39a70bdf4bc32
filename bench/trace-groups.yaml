# Groups for replaying Alibaba's 2023 GPU trace: EC2 types at zero, with their on-demand prices in us-east-1.
AutoScalingGroups:
  - AutoScalingGroupName: m5.4xlarge
    <<: &common {MinSize: 0, MaxSize: 500, DesiredCapacity: 0, AvailabilityZones: [us-east-1a]}
    MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: m5.4xlarge}]}}
    Tags: [{Key: concertina.dev/price-per-hour, Value: "0.768"}]
  - AutoScalingGroupName: m5.12xlarge
    <<: *common
    MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: m5.12xlarge}]}}
    Tags: [{Key: concertina.dev/price-per-hour, Value: "2.304"}]
  - AutoScalingGroupName: c5.9xlarge
    <<: *common
    MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: c5.9xlarge}]}}
    Tags: [{Key: concertina.dev/price-per-hour, Value: "1.53"}]
  - AutoScalingGroupName: r5.4xlarge
    <<: *common
    MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: r5.4xlarge}]}}
    Tags: [{Key: concertina.dev/price-per-hour, Value: "1.008"}]
  - AutoScalingGroupName: g4dn.xlarge
    <<: *common
    MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: g4dn.xlarge}]}}
    Tags: [{Key: concertina.dev/price-per-hour, Value: "0.526"}]
  - AutoScalingGroupName: g4dn.2xlarge
    <<: *common
    MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: g4dn.2xlarge}]}}
    Tags: [{Key: concertina.dev/price-per-hour, Value: "0.752"}]
  - AutoScalingGroupName: g4dn.4xlarge
    <<: *common
    MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: g4dn.4xlarge}]}}
    Tags: [{Key: concertina.dev/price-per-hour, Value: "1.204"}]
  - AutoScalingGroupName: g4dn.8xlarge
    <<: *common
    MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: g4dn.8xlarge}]}}
    Tags: [{Key: concertina.dev/price-per-hour, Value: "2.176"}]
  - AutoScalingGroupName: g4dn.12xlarge
    <<: *common
    MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: g4dn.12xlarge}]}}
    Tags: [{Key: concertina.dev/price-per-hour, Value: "3.912"}]
  - AutoScalingGroupName: g4dn.metal
    <<: *common
    MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: g4dn.metal}]}}
    Tags: [{Key: concertina.dev/price-per-hour, Value: "7.824"}]
  - AutoScalingGroupName: g5.24xlarge
    <<: *common
    MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: g5.24xlarge}]}}
    Tags: [{Key: concertina.dev/price-per-hour, Value: "8.144"}]
  - AutoScalingGroupName: g5.48xlarge
    <<: *common
    MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: g5.48xlarge}]}}
    Tags: [{Key: concertina.dev/price-per-hour, Value: "16.288"}]
