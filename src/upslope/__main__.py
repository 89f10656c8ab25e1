from upslope.cli.main import main

main()
