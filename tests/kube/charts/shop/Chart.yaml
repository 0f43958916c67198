apiVersion: v2
name: shop
version: 1.0.0
description: A CRD, hooks, a secret value and a volume claim.
