---
# Takes htmedic off every host. The controller's state stays, unless htmedic_purge is true.
- name: Uninstall htmedic
  hosts: htmedic_controller:htmedic_access_points:htmedic_execute_nodes
  gather_facts: false
  become: true
  tasks:
    - name: Uninstall
      ansible.builtin.import_role:
        name: htmedic
        tasks_from: uninstall
