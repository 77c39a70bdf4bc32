apiVersion: v1
kind: Node
metadata:
  name: node-a
  creationTimestamp: "2026-01-01T00:00:00Z"
  labels:
    kubernetes.io/hostname: node-a
    node.kubernetes.io/instance-type: m5.xlarge
    topology.kubernetes.io/zone: us-east-1a
    lifecycle: on-demand
spec: {providerID: "aws:///us-east-1a/i-0a"}
status:
  capacity: {cpu: "4", memory: 15600Mi, pods: "58"}
  allocatable: {cpu: 3920m, memory: 14600Mi, pods: "58"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata:
  name: node-b
  creationTimestamp: "2026-01-01T00:00:00Z"
  labels:
    kubernetes.io/hostname: node-b
    node.kubernetes.io/instance-type: m5.xlarge
    topology.kubernetes.io/zone: us-east-1a
    lifecycle: on-demand
spec: {providerID: "aws:///us-east-1a/i-0b"}
status:
  capacity: {cpu: "4", memory: 15600Mi, pods: "58"}
  allocatable: {cpu: 3920m, memory: 14600Mi, pods: "58"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata:
  name: node-c
  creationTimestamp: "2026-01-01T00:00:00Z"
  labels:
    kubernetes.io/hostname: node-c
    node.kubernetes.io/instance-type: m5.xlarge
    topology.kubernetes.io/zone: us-east-1a
    lifecycle: on-demand
spec: {providerID: "aws:///us-east-1a/i-0c"}
status:
  capacity: {cpu: "4", memory: 15600Mi, pods: "58"}
  allocatable: {cpu: 3920m, memory: 14600Mi, pods: "58"}
  conditions: [{type: Ready, status: "True"}]
