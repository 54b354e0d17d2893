from hangwatch.cli.main import main

main()
