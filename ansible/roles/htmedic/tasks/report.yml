---
- name: Confirm that every node is reporting
  when: not ansible_check_mode
  vars:
    htmedic_unreached: >-
      {{ ansible_play_hosts | map('extract', hostvars) | selectattr('htmedic_survey', 'unreachable')
         | map(attribute='inventory_hostname') }}
    htmedic_failed: "{{ ansible_play_hosts_all | difference(ansible_play_hosts) }}"
    htmedic_expected: "{{ ansible_play_hosts_all | intersect(htmedic_agent_hosts) }}"
    htmedic_awaited: "{{ htmedic_expected | difference(htmedic_unreached + htmedic_failed) }}"
  block:
    - name: Listen for each node
      htmedic_reporting:
        hosts: "{{ htmedic_awaited }}"
        timeout: "{{ htmedic_report_timeout }}"
      delegate_to: "{{ htmedic_controller_host }}"
      run_once: true
      register: htmedic_heard

    - name: Sum up
      vars:
        htmedic_summary:
          reporting: >-
            {{ htmedic_awaited | length - htmedic_heard.faults | length }} of {{ htmedic_expected | length }} nodes
          not_reporting: "{{ htmedic_heard.faults }}"
          unreachable: "{{ htmedic_unreached | sort }}"
          failed: "{{ htmedic_failed | sort }}"
          problems: "{{ htmedic_heard.problems }}"
          awaiting_upgrade: "{{ groups.htmedic_outdated | default([]) | sort }}"
      ansible.builtin.debug:
        msg: "{{ htmedic_summary | dict2items | selectattr('value') | items2dict }}"
      run_once: true

- name: Fail each host that is not confirmed
  ansible.builtin.fail:
    msg: >-
      {{ inventory_hostname }}
      {{ 'was unreachable, and was left as it is' if htmedic_survey is unreachable
         else 'is not reporting: ' ~ htmedic_heard.faults[inventory_hostname] }}
  when: htmedic_survey is unreachable or inventory_hostname in htmedic_heard.faults | default({})
