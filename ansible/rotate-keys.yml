---
# Gives each node a new key and new HTCondor tokens and, unless --limit is used, the controller a new key.
- name: Rotate htmedic's keys
  ansible.builtin.import_playbook: deploy.yml
  vars:
    htmedic_operation: rotate
