---
argument_specs:
  main:
    short_description: Give an access point's users the command, if htmedic_self_service is true, or else take it away
    options:
      htmedic_client_ca_file:
        type: str
        default: ""
        description: >-
          A PEM file on the control machine, with the authority of the site's own certificate. It is needed only if the
          access points do not trust that authority already.
