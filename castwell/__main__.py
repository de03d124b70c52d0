from castwell.app.cli.main import main

main()
