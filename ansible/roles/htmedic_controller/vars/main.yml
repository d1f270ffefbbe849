---
htmedic_controller_given: "{{ htmedic_controller_settings | dict2items | rejectattr('value', 'none') | items2dict }}"

# Self-service fills in only what the site's own settings leave open.
htmedic_controller_listens: >-
  {{ htmedic_self_service | bool and not htmedic_controller_given.console_behind_proxy | default(false) }}
htmedic_controller_makes_certificate: "{{ htmedic_controller_listens and 'console_tls_cert' not in htmedic_controller_given }}"
htmedic_controller_name: "{{ htmedic_agent_controller | default(ansible_host) | default(inventory_hostname) | trim('[]') }}"
htmedic_controller_outward:
  console_host: "{{ ansible_facts.htmedic_host.every_address }}"
  console_url: >-
    https://{{ '[' ~ htmedic_controller_name ~ ']' if ':' in htmedic_controller_name else htmedic_controller_name }}:{{
    htmedic_controller_given.console_port | default(9632) }}
htmedic_controller_in_effect: >-
  {{ (htmedic_controller_outward if htmedic_controller_listens else {})
     | combine(htmedic_controller_given, htmedic_controller_certificate.settings | default({})) }}
