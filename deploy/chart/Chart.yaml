apiVersion: v2
name: clusterhub
description: A hub for Kubernetes fleets in which unreachable clusters delay no others
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
