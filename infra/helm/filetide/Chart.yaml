apiVersion: v2
name: filetide
description: Tells any program which files have arrived in S3, Azure Storage, Google Cloud Storage or a folder
type: application
version: 0.1.0
appVersion: "0.1.0"
