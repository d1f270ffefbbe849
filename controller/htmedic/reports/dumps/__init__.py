"""The forms in which people save condor_q's output. `saved_ads` picks one and checks what comes of it."""
