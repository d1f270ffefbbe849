---
# Revokes the keys of the nodes that --limit names, and takes htmedic off those that can be reached.
- name: Retire nodes
  hosts: htmedic_access_points:htmedic_execute_nodes
  gather_facts: false
  become: true
  tasks:
    - name: Retire
      ansible.builtin.import_role:
        name: htmedic
        tasks_from: retire
