"""How each task of an array ended, in Slurm's words, and which lines of its job file to run again."""
