apiVersion: v2
name: cubby
description: A fleet of Cubby's daemons over an S3 bucket
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
