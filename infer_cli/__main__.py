from infer_cli.cli.main import main

main()
