---
galaxy_info:
  author: htmedic
  description: htmedic's controller, as a service
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies:
  - role: htmedic
