---
htmedic_condor_manage: true
htmedic_condor_drop_in: zz-htmedic.conf
htmedic_condor_agent_token: auto
htmedic_condor_submit: {}
