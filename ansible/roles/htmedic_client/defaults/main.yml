---
htmedic_client_ca_file: ""
