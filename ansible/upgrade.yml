---
# Moves every host to this checkout's release: the controller, after a backup, and then the agents in batches.
- name: Upgrade htmedic
  ansible.builtin.import_playbook: deploy.yml
  vars:
    htmedic_operation: upgrade
