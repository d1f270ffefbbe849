---
- name: Extend HTCondor's configuration
  htmedic_condor:
    daemons: >-
      {{ (['SCHEDD'] if 'htmedic_access_points' in group_names else [])
         + (['STARTD'] if 'htmedic_execute_nodes' in group_names else [])
         + (['COLLECTOR'] if 'controller' in htmedic_parts and ansible_facts.htmedic_host.collector else []) }}
    read_only: "{{ htmedic_read_only }}"
    agent_token: "{{ htmedic_condor_agent_token }}"
    drop_in: "{{ htmedic_condor_drop_in }}"
    renew: "{{ htmedic_rotating }}"
    self_service: "{{ htmedic_self_service }}"
  register: htmedic_condor_extended
  when: htmedic_condor_manage | bool

- name: Introduce the controller to the schedds
  when:
    - htmedic_condor_extended.token_file | default(none) is not none
    - not (ansible_check_mode and htmedic_condor_extended is changed)
  block:
    - name: Fetch the controller's token
      ansible.builtin.slurp:
        src: "{{ htmedic_condor_extended.token_file }}"
      register: htmedic_condor_token
      no_log: true

    - name: Hand it over, and make the controller's user record
      htmedic_schedd:
        machine: "{{ ansible_facts.htmedic_host.machine }}"
        token: "{{ htmedic_condor_token.content | b64decode }}"
        script: "{{ lookup('ansible.builtin.file', 'user_record.py') }}"
        read_only: "{{ htmedic_read_only }}"
        submit: "{{ htmedic_condor_submit }}"
      delegate_to: "{{ htmedic_controller_host }}"
