from etdrift.cli.main import main

main()
