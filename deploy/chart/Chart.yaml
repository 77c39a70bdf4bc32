apiVersion: v2
name: concertina
description: A Kubernetes node autoscaler with WebAssembly plugins
type: application
version: 0.1.0
appVersion: 0.1.0
