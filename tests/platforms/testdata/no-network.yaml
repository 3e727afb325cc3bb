services:
  app: { network_mode: none }
  sidecar: { network_mode: none }
