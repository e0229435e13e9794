from vlkit.cli.app import main

main()
