from htmedic.cli import main

main()
