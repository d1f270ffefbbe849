---
- name: Enrol the nodes
  htmedic_enrol:
    nodes: "{{ lookup('ansible.builtin.template', 'nodes.json.j2') | from_json }}"
    inventory: "{{ htmedic_agent_hosts }}"
  delegate_to: "{{ htmedic_controller_host }}"
  run_once: true
  register: htmedic_agent_enrolment

- name: Fail a node that was not enrolled
  ansible.builtin.fail:
    msg: "{{ htmedic_agent_enrolment.refused[inventory_hostname] }}"
  when: inventory_hostname in htmedic_agent_enrolment.refused

- name: See which nodes are well before the upgrade
  htmedic_reporting:
    hosts: "{{ ansible_play_batch }}"
  delegate_to: "{{ htmedic_controller_host }}"
  run_once: true
  register: htmedic_agent_before
  when: htmedic_upgrading and not ansible_check_mode

- name: Run the agent
  htmedic_service:
    part: agent
    release: "{{ htmedic_installed.results[-1].release }}"
    files:
      - path: /etc/systemd/system/htmedic-agent.service
        content: "{{ lookup('ansible.builtin.template', 'htmedic-agent.service.j2') }}"
      - path: /etc/htmedic/agent.toml
        content: "{{ lookup('ansible.builtin.template', 'agent.toml.j2') }}"
  register: htmedic_agent_service
  # In an upgrade the rest of its batch must still be checked, so the failure waits until then.
  ignore_errors: "{{ htmedic_upgrading and not ansible_check_mode }}"

- name: Check the upgrade
  ansible.builtin.include_tasks: check_upgrade.yml
  when: htmedic_upgrading and not ansible_check_mode
