from cordis_harness.cli.main import main

main()
