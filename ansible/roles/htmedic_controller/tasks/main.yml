---
- name: Refuse to act without the rights
  ansible.builtin.fail:
    msg: htmedic_controller_act and htmedic_read_only are both true. Choose one.
  when: htmedic_controller_act | bool and htmedic_read_only | bool

- name: Refuse a secret whose name is not a file's
  ansible.builtin.fail:
    msg: Name each of htmedic_controller_secrets with letters, digits, dots, dashes and underscores, as in smtp-password.
  when: htmedic_controller_secrets | map('string') | reject('match', '\w[\w.-]*$') | length > 0

- name: Make the console's certificate
  htmedic_certificate:
    url: "{{ htmedic_controller_given.console_url | default(htmedic_controller_outward.console_url) }}"
    renewer: "{{ lookup('ansible.builtin.file', 'renew-certificate', rstrip=false) }}"
    new_key: "{{ htmedic_rotating }}"
  register: htmedic_controller_certificate
  when: htmedic_controller_makes_certificate

- name: Run the controller
  vars:
    htmedic_controller_files:
      - path: /etc/systemd/system/htmedic-controller.service
        content: "{{ lookup('ansible.builtin.template', 'htmedic-controller.service.j2') }}"
      # These can hold secrets: remote write's credentials, and a webhook's address.
      - path: /etc/htmedic/controller.toml
        secret: "{{ lookup('ansible.builtin.template', 'controller.toml.j2') }}"
        owner: htmedic
        mode: "0400"
      - path: /etc/htmedic/policy.toml
        secret: >-
          {{ lookup('ansible.builtin.file', htmedic_controller_policy, rstrip=false) if htmedic_controller_policy else '' }}
        owner: htmedic
        mode: "0400"
        reload: true
        validate: [policy, check]
      - path: /etc/htmedic/home/htmedic/.condor/tokens.d/90-site
        secret: "{{ (htmedic_controller_tokens + ['']) | join('\n') }}"
        owner: htmedic
        mode: "0600"
  htmedic_service:
    part: controller
    release: "{{ htmedic_installed.results[0].release }}"
    files: "{{ htmedic_controller_files + lookup('ansible.builtin.template', 'secrets.json.j2') | from_json }}"

# Only now, as a controller that fails goes back to its earlier name.
- name: Take away the certificates that are no longer used
  vars:
    htmedic_controller_certified: "{{ [htmedic_controller_certificate.name] if htmedic_controller_makes_certificate else [] }}"
  htmedic_certificate:
    keep_only: "{{ htmedic_controller_certified }}"
  when: ansible_facts.htmedic_host.certificates | difference(htmedic_controller_certified) | length > 0

# A console without TLS of its own is for its proxy alone, which only the site can name to the firewall.
- name: Open its ports in firewalld
  vars:
    htmedic_controller_console: >-
      [{{ htmedic_controller_in_effect.console_host | default('127.0.0.1', true) | trim('[] ') }}]:{{
      htmedic_controller_settings.console_port | default(9632) }}
  htmedic_firewall:
    addresses: >-
      {{ [htmedic_controller_settings.listen | default('*:' ~ htmedic_port, true)]
         + ([htmedic_controller_console] if htmedic_controller_in_effect.console_tls_cert | default('', true) else []) }}
    zones: "{{ htmedic_controller_firewall_zones }}"
  when: htmedic_controller_firewall | bool
