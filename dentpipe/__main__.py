from dentpipe.cli.main import main

main()
