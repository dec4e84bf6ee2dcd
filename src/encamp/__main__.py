from encamp.cli import main

main()
