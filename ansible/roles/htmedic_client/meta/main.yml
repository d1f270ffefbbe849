---
galaxy_info:
  author: htmedic
  description: htmedic's command, for the users of an access point
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies:
  - role: htmedic
