---
# Installs htmedic where it is missing, and brings settings, keys and HTCondor's drop-in up to date everywhere.
- name: Prepare the hosts
  hosts: htmedic_controller:htmedic_access_points:htmedic_execute_nodes
  gather_facts: false
  become: true
  tasks:
    - name: Install htmedic
      ansible.builtin.import_role:
        name: htmedic
        tasks_from: install
    - name: Give it its rights in HTCondor
      ansible.builtin.import_role:
        name: htmedic_condor
    - name: Note the hosts that are ready
      ansible.builtin.group_by:
        key: htmedic_ready
      changed_when: false

- name: Start the controller
  hosts: htmedic_controller
  gather_facts: false
  become: true
  roles:
    - role: htmedic_controller
      when: "'htmedic_ready' in group_names"

- name: Start the agents
  hosts: htmedic_access_points:htmedic_execute_nodes:&htmedic_ready
  gather_facts: false
  become: true
  # An upgrade rolls, and stops at the first batch with a failure.
  serial: "{{ htmedic_batches | default([1, '10%', '25%']) if htmedic_operation | default('') == 'upgrade' else 0 }}"
  max_fail_percentage: "{{ 0 if htmedic_operation | default('') == 'upgrade' else 100 }}"
  pre_tasks:
    - name: Stop an upgrade that the controller has failed
      ansible.builtin.fail:
        msg: The controller could not be prepared, so no agent was upgraded.
      when:
        - htmedic_operation | default('') == 'upgrade'
        - groups.htmedic_controller[0] not in groups.htmedic_ready
        - groups.htmedic_controller[0] in query('ansible.builtin.inventory_hostnames', ansible_limit | default('all'))
  roles:
    - htmedic_agent

- name: Serve the researchers
  hosts: htmedic_access_points:htmedic_controller:htmedic_execute_nodes:&htmedic_ready
  gather_facts: false
  become: true
  roles:
    - htmedic_client

- name: Confirm
  hosts: htmedic_controller:htmedic_access_points:htmedic_execute_nodes
  gather_facts: false
  become: true
  tasks:
    - name: Report
      ansible.builtin.import_role:
        name: htmedic
        tasks_from: report
