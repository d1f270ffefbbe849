from htmedic_agent.cli import main

main()
