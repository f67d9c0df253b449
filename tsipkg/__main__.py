from tsipkg.cli.program import main

main()
