apiVersion: v2
name: sable
description: A server that runs model-written code in throwaway pods
type: application
version: 0.1.0
kubeVersion: ">=1.25.0-0"
