---
- name: Give the users the command
  when: inventory_hostname in htmedic_client_hosts
  vars:
    htmedic_client_found: "{{ ansible_facts.htmedic_host }}"
    # Only upgrade.yml changes it. The controller's host has the command already.
    htmedic_client_release: >-
      {{ '' if inventory_hostname == htmedic_controller_host
         else (not htmedic_upgrading and htmedic_client_found.current.client)
              or htmedic_built.release ~ '-' ~ htmedic_client_found.python_tag }}
  block:
    - name: Ask the controller for its address
      htmedic_address:
      delegate_to: "{{ htmedic_controller_host }}"
      register: htmedic_client_address

    - name: Send the wheels
      ansible.builtin.copy:
        src: "{{ htmedic_built.folder }}/controller-{{ htmedic_client_found.platform }}.tar"
        dest: /opt/htmedic/client/
        mode: "0600"
        directory_mode: "0755"
      diff: false
      when: not ansible_check_mode and htmedic_client_release not in htmedic_client_found.releases.client + ['']

    - name: Install the command, and point it at the controller
      htmedic_client:
        url: "{{ htmedic_client_address.url }}"
        authority: >-
          {{ htmedic_client_address.authority
             or (lookup('ansible.builtin.file', htmedic_client_ca_file, rstrip=false) if htmedic_client_ca_file else '') }}
        release: "{{ htmedic_client_release }}"
        python: "{{ htmedic_client_found.python }}"

- name: Take away researchers' command
  htmedic_client:
  when: inventory_hostname not in htmedic_client_hosts and ansible_facts.htmedic_host.has_client
