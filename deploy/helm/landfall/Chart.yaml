apiVersion: v2
name: landfall
description: An HTTP gateway that validates records and lands them in a lake or a topic
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
