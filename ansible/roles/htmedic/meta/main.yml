---
galaxy_info:
  author: htmedic
  description: What htmedic's other roles share, and the modules that they call
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies: []
