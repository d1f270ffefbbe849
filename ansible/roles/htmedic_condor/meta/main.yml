---
galaxy_info:
  author: htmedic
  description: HTCondor's drop-in and tokens for htmedic
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies:
  - role: htmedic
