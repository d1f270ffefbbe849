---
- name: Check the inventory
  ansible.builtin.import_tasks: check_inventory.yml

- name: Survey the host
  htmedic_facts:
    python: "{{ htmedic_python or omit }}"
  register: htmedic_survey
  ignore_unreachable: true

- name: Reach a controller that --limit leaves out
  ansible.builtin.ping:
  delegate_to: "{{ htmedic_controller_host }}"
  run_once: true
  register: htmedic_ping
  ignore_unreachable: true
  when: htmedic_controller_host not in ansible_play_hosts_all

- name: Stop if the controller is out of reach
  ansible.builtin.fail:
    msg: The controller, {{ htmedic_controller_host }}, is unreachable or has failed. Nothing was changed.
  run_once: true
  when: >-
    htmedic_ping is unreachable
    or (htmedic_ping is skipped and hostvars[htmedic_controller_host].htmedic_survey.ansible_facts is undefined)

# It is named at the end. Left to fail here, it could end a play or a batch that it is alone in.
- name: Go on without a host that is unreachable
  ansible.builtin.meta: end_host
  when: htmedic_survey is unreachable

- name: Install a newer Python
  ansible.builtin.include_tasks: python.yml
  when: ansible_facts.htmedic_host.python is none

- name: Build the wheels
  vars:
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    htmedic_controllers: >-
      {{ ansible_play_hosts | select('eq', htmedic_controller_host)
         | map('extract', hostvars, ['ansible_facts', 'htmedic_host']) }}
    htmedic_agents: >-
      {{ ansible_play_hosts | intersect(htmedic_agent_hosts)
         | map('extract', hostvars, ['ansible_facts', 'htmedic_host']) }}
    htmedic_clients: >-
      {{ ansible_play_hosts | intersect(htmedic_client_hosts) | reject('eq', htmedic_controller_host)
         | map('extract', hostvars, ['ansible_facts', 'htmedic_host']) }}
  htmedic_build:
    source: "{{ htmedic_source }}"
    cache: "{{ htmedic_cache }}"
    python: "{{ htmedic_build_python }}"
    pip: "{{ htmedic_pip_version }}"
    agent_requirements: "{{ htmedic_agent_requirements }}"
    platforms:
      # Researchers' command comes from the controller's bundle.
      controller: >-
        {{ (htmedic_controllers + htmedic_clients if htmedic_upgrading
            else htmedic_controllers | rejectattr('current.controller') + htmedic_clients | rejectattr('current.client'))
           | map(attribute='platform') | unique }}
      agent: >-
        {{ (htmedic_agents if htmedic_upgrading else htmedic_agents | rejectattr('current.agent'))
           | map(attribute='platform') | unique }}
  delegate_to: localhost
  run_once: true
  register: htmedic_built

# Only upgrade.yml changes the release of a host that has one.
- name: Install the release
  vars:
    htmedic_found: "{{ ansible_facts.htmedic_host }}"
    htmedic_release: >-
      {{ (not htmedic_upgrading and htmedic_found.current[item]) or htmedic_built.release ~ '-' ~ htmedic_found.python_tag }}
  block:
    - name: Send the wheels
      ansible.builtin.copy:
        src: "{{ htmedic_built.folder }}/{{ item }}-{{ htmedic_found.platform }}.tar"
        dest: /opt/htmedic/{{ item }}/
        mode: "0600"
        directory_mode: "0755"
      loop: "{{ htmedic_parts }}"
      diff: false
      when: not ansible_check_mode and htmedic_release not in htmedic_found.releases[item]

    # A new key for the controller cuts off each agent until that is told, so --limit spares it.
    - name: Set up the account, the release and the key
      htmedic_install:
        part: "{{ item }}"
        release: "{{ htmedic_release }}"
        python: "{{ htmedic_found.python }}"
        new_key: "{{ htmedic_rotating and (item == 'agent' or ansible_limit is undefined) }}"
        anonymous_reads: "{{ item == 'agent' or htmedic_anonymous_reads | bool }}"
      loop: "{{ htmedic_parts }}"
      register: htmedic_installed

- name: Note the hosts that run another release than this checkout's
  ansible.builtin.group_by:
    key: htmedic_outdated
  changed_when: false
  when: htmedic_installed.results | rejectattr('release', 'match', htmedic_built.release) | length > 0
