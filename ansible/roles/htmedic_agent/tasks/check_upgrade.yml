---
- name: Listen for the upgraded nodes
  htmedic_reporting:
    hosts: >-
      {{ ansible_play_batch | map('extract', hostvars) | selectattr('htmedic_agent_service', 'changed')
         | map(attribute='inventory_hostname') }}
    well: "{{ htmedic_agent_before.well }}"
    timeout: "{{ htmedic_report_timeout }}"
  delegate_to: "{{ htmedic_controller_host }}"
  run_once: true
  register: htmedic_agent_after

- name: Go back to the earlier version
  htmedic_service:
    part: agent
    undo: true
  register: htmedic_agent_undone
  when: inventory_hostname in htmedic_agent_after.faults

- name: Stop the upgrade
  ansible.builtin.fail:
    msg: >-
      {{ htmedic_agent_service.msg if htmedic_agent_service is failed else 'The agent ' ~ htmedic_agent_undone.outcome
         ~ ', because ' ~ htmedic_agent_after.faults[inventory_hostname] }}
  when: htmedic_agent_service is failed or htmedic_agent_undone is not skipped
