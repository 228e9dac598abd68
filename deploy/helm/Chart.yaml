apiVersion: v2
name: nth
description: Drains Kubernetes nodes before EC2 interrupts them.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
