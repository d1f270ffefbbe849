---
argument_specs:
  main:
    short_description: Extend HTCondor's configuration, and give htmedic its tokens
    options:
      htmedic_condor_manage:
        type: bool
        default: true
        description: If false, HTCondor is left alone on this host, and the site grants htmedic's rights itself.
      htmedic_condor_drop_in:
        type: str
        default: zz-htmedic.conf
        description: The drop-in's name in config.d. It must sort after the site's own files.
      htmedic_condor_agent_token:
        type: str
        choices: [auto, always, never]
        default: auto
        description: Whether the agent gets a READ token. With auto, it does where the local daemons ask for one.
      htmedic_condor_submit:
        type: dict
        default: {}
        description: Submit commands that the site requires, for the one held job that makes the controller's user record.
